"""What the rules are given. All but the card is read through `ctx.learn`, so a later build does not need the files."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import releasebuild.api as rb

Item: TypeAlias = Mapping[str, Any]
"""A `file`, and whatever else the answer depends on."""

_SMALL = 64 * 1024
"""A file up to this size is read sooner than it is handed to a worker."""


def learn(ctx: rb.Context, function: Callable[[rb.Task, Item], Any], items: Sequence[Item]) -> list[Any]:
    """`function(task, item)` for each item, on every core, or from the lock where it is known."""

    def read(new: Sequence[Item]) -> Iterator[Any]:
        mapped = ctx.map(function, [item for item in new if item["file"].size > _SMALL])
        return (next(mapped) if item["file"].size > _SMALL else function(ctx, item) for item in new)

    return ctx.learn(function.__name__, items, read) if items else []


def peek(
    ctx: rb.Context, function: Callable[[rb.InputFile], Any], files: Iterable[rb.InputFile]
) -> dict[rb.InputFile, Any]:
    """As `learn`, by file, for a function that reads too little to need a worker."""
    files = list(files)
    return dict(zip(files, ctx.learn(function.__name__, files, partial(map, function)), strict=True))
