"""JSON with the types that `datasets` gives it. What has no one type in the first batch is held as JSON text."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from releasebuild.data.rows import json_rows
from releasebuild.data.rows.json_rows import Block, KeyPath
from releasebuild.formats.errors import Flaw, FormatError
from releasebuild.formats.text.json_syntax import parse_json

_BLANK_LINE = re.compile(rb"\n(?:[ \t\r]*\n|[ \t]+\Z)")


def typed_batch(
    block: Block, as_text: Sequence[KeyPath] | None, note: Callable[[Flaw], object]
) -> tuple[pa.Table, list[KeyPath]]:
    """The rows, and where they are held as text. `as_text` is None for the batch that decides this."""
    if not block.data.lstrip():
        return pa.table({}), []
    if as_text is None:
        as_text = []
        with suppress(FormatError):  # an object on several lines, which pyarrow may still read
            as_text = [] if _blank_line(block) else list(_irregular(json_rows.parse_rows(block), []))
    refusal = None
    if not as_text and block.data.lstrip().startswith(b"{"):
        try:
            return json_rows.parse_lines(block.data, dates=True), []
        except json_rows.REFUSALS as error:
            refusal = str(error)
    rows = json_rows.with_text(json_rows.parse_rows(block), as_text)
    mixed = list(json_rows.mixed_paths(rows, exact=False))
    if refusal and not (mixed and "changed from" in refusal):  # the loader mends only that, if it comes first
        raise _explained(block, refusal)
    if number := _blank_line(block):
        message = f"line {number} is blank, and datasets fails on that if a column has values of several types"
        note(Flaw("json-layout", message, "remove the blank lines"))
    return json_rows.table_of(json_rows.with_text(rows, mixed), dates=True), [*as_text, *mixed]


def _blank_line(block: Block) -> int | None:
    found = _BLANK_LINE.search(b"\n" + block.data)
    return block.line + block.data.count(b"\n", 0, found.start()) if found else None


def _irregular(values: list[Any], path: KeyPath) -> Iterator[KeyPath]:
    """The loader's look at the first batch. It overlooks mixed scalars, but finds objects whose keys differ."""
    if len(kinds := json_rows.kinds_of(values)) > 1:
        yield from [path] if kinds & {list, dict} else ()
    elif path and kinds == {dict} and any(not value or value.keys() != values[0].keys() for value in values):
        yield path
    elif values:
        for inner, found in json_rows.nested_values(values, path):
            yield from _irregular(found, inner)


def _explained(block: Block, refusal: str) -> FormatError:
    """pyarrow does not name the line. What it most often refuses of Python's JSON is NaN."""
    constants: list[str] = []
    decode = json.JSONDecoder(parse_constant=constants.append).decode
    for number, text in enumerate(block.data.split(b"\n"), block.line):
        if text.strip() and parse_json(text, number, decode) and constants:
            return FormatError(f"has {constants[0]} on line {number}, which datasets cannot read", "write null instead")
    return FormatError(f"cannot be read from line {block.line} on: {refusal}")
