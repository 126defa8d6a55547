"""Counts, examples and tables for messages."""

from collections.abc import Iterable, Sequence

EXAMPLES = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some(texts: Iterable[str], total: int | None = None) -> str:
    """The first few, and how many more there are."""
    listed = list(texts)
    more = (total or len(listed)) - min(len(listed), EXAMPLES)
    return ", ".join(listed[:EXAMPLES]) + (f" and {more:,} more" if more else "")


def align(rows: Sequence[Sequence[str]], *, text_columns: int) -> list[str]:
    """Lines of a table whose first columns are text, to the left, and the rest numbers, to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if column < text_columns else str.rjust for column in range(len(widths))]
    return ["  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in rows]
