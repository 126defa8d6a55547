"""Reading files in such a way that a later build does not need them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import releasebuild.api as rb

Item: TypeAlias = Mapping[str, Any]
"""A `file`, and whatever else the answer depends on."""

_SMALL = 64 * 1024
"""A file up to this size is read sooner than it is handed to a worker."""


def learn(ctx: rb.Context, function: Callable[[rb.Task, Item], Any], items: Sequence[Item]) -> list[Any]:
    """`function(task, item)` for each item, from the lock where it is known."""

    def read(new: Sequence[Item]) -> Iterator[Any]:
        mapped = ctx.map(function, [item for item in new if item["file"].size > _SMALL])
        return (next(mapped) if item["file"].size > _SMALL else function(ctx, item) for item in new)

    return ctx.learn(function.__name__, items, read) if items else []
