"""A table by tensor name, folded so that it is small in the lock: layers and experts that are alike share a row."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby, product
from typing import Any

_NUMBER = re.compile(r"(?<![0-9])(?:0|[1-9][0-9]{0,8})(?![0-9])")
_MOST_NUMBERS = 8

Spans = tuple[tuple[int, int], ...]
"""The first and the last value of each number in a name."""


def fold(table: Mapping[str, Any]) -> list[Any]:
    """Rows such as `["layers.{}.norm", [[0, 31]], value]`. Values are hashable JSON data."""
    groups: defaultdict[tuple[str, Any], list[Spans]] = defaultdict(list)
    for name, value in sorted(table.items()):
        pattern = _NUMBER.sub("{}", name.replace("{", "{{").replace("}", "}}"), _MOST_NUMBERS)
        groups[pattern, value].append(tuple((int(n), int(n)) for n in _NUMBER.findall(name)[:_MOST_NUMBERS]))
    rows = []
    for (pattern, value), boxes in groups.items():
        for axis in reversed(range(len(boxes[0]))):
            boxes = _joined(boxes, axis)
        rows += [[pattern, spans, value] for spans in boxes]
    return rows


def _joined(boxes: Iterable[Spans], axis: int) -> list[Spans]:
    """Join those that differ only by consecutive numbers on this axis."""
    numbers: defaultdict[tuple[Spans, Spans], list[int]] = defaultdict(list)
    for spans in sorted(boxes):
        numbers[spans[:axis], spans[axis + 1 :]].append(spans[axis][0])
    joined = []
    for (before, after), values in numbers.items():
        for _, pairs in groupby(enumerate(values), key=lambda pair: pair[1] - pair[0]):
            run = [value for _, value in pairs]
            joined.append((*before, (run[0], run[-1]), *after))
    return joined


def unfold(rows: Iterable[Any]) -> dict[str, Any]:
    return {
        pattern.format(*numbers): value
        for pattern, spans, value in rows
        for numbers in product(*(range(first, last + 1) for first, last in spans))
    }
