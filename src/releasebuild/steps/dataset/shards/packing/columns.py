"""Whether `datasets` keeps every row as it is. It takes the columns and their types from the first few samples."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from releasebuild.formats.findings import Finding, Rule
from releasebuild.formats.text.rows import Row

_SAMPLES_INFERRED_FROM = 5
_KINDS = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a fraction",
    list: "a list",
    dict: "an object",
}
_MIXED_COLUMNS = Rule(
    "mixed-columns",
    fatal=False,
    hint='give every row the same columns, each of one type: write 1.0 for 1 among fractions, and "" for null text',
)


def judge_columns(table: str, splits: Sequence[Sequence[Row]]) -> Iterator[Finding]:
    """`splits` hold their rows in the order of the shards."""
    first: dict[str, dict[type, int]] = {}
    for row in chain(*splits):
        for column, kind in _kinds(row.values):
            first.setdefault(column, {}).setdefault(kind, row.line)
    heads = [{pair for row in rows[:_SAMPLES_INFERRED_FROM] for pair in _kinds(row.values)} for rows in splits if rows]
    for column, lines in first.items():
        widest = float if lines.keys() == {int, float} else next(iter(lines))
        if len(lines) > 1 and lines.keys() != {int, float}:
            found = " and ".join(f"{_KINDS[kind]} in row {line}" for kind, line in lines.items())
            yield _MIXED_COLUMNS(f"{column} is {found}, but datasets gives a column one type", table)
        elif not all((column, widest) in head for head in heads):
            found = f"{column} is {_KINDS[widest]} in row {lines[widest]}, but in none of a split's first samples"
            yield _MIXED_COLUMNS(f"{found}, so datasets would drop it, round it or fail", table)


def _kinds(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, type]]:
    """The type of each value but null, at any depth."""
    for name, value in values.items():
        if value is not None:
            yield prefix + name, type(value)
        if isinstance(value, dict):
            yield from _kinds(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            for item in value:
                yield from _kinds({"[]": item}, prefix + name)
