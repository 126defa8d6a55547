"""What must hold across a dataset's shards: expected counts, metadata, and no leak between splits."""

from collections.abc import Mapping, Sequence
from heapq import nsmallest
from itertools import combinations

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.steps.dataset.shards.statistics.splits import Split

EXAMPLES = 5


def check_counts(ctx: rb.Context, splits: Sequence[Split], expected: Mapping[str, Mapping[str, int]]) -> None:
    by_name = {split.name: split for split in splits}
    for name, counts in expected.items():
        if not ctx.check(name in by_name, f"expected a split named {name}, but the splits are {listing(by_name)}"):
            continue
        split = by_name[name]
        for what, count in counts.items():
            actual = {"shards": len(split.shards), "objects": len(split.objects)}.get(what, split.samples)
            ctx.check(actual == count, f"split {name} has {actual} {what}, but {count} are expected")


def check_metadata(ctx: rb.Context, splits: Sequence[Split], extensions: Sequence[str]) -> bool:
    """Whether any sample has the metadata member, and the fields asked for."""
    present = _extensions_in(splits)
    if not ctx.check(
        present.intersection(extensions),
        f"no sample has a {' or '.join(extensions)} member to take metadata from",
        hint=f"set metadata to one of: {listing(sorted(present))}",
    ):
        return False
    found = {"category": any(split.categories for split in splits), "object": any(split.objects for split in splits)}
    return all(
        ctx.check(found[option], f"no sample's metadata has the {option} field {ctx.options[option]}")
        for option in found
        if option in ctx.options
    )


def check_objects_disjoint(ctx: rb.Context, splits: Sequence[Split], *, required: bool) -> None:
    if required and _can_compare(ctx, splits, "disjoint"):
        for split in splits:
            ctx.check(split.objects, f"split {split.name} has no objects, so disjoint cannot be checked")
    for first, second in combinations(splits, 2):
        if shared := first.objects & second.objects:
            examples = (f"{category}/{id_}" if category else id_ for category, id_ in nsmallest(EXAMPLES, shared))
            message = _leak(first, second, f"{counted(len(shared), 'object')}: {listing(examples, total=len(shared))}")
            if required:
                ctx.check(False, message)
            else:
                ctx.warn(message, hint="disjoint = true makes this a failure")


def check_contents_disjoint(ctx: rb.Context, splits: Sequence[Split], extensions: Sequence[str]) -> None:
    _can_compare(ctx, splits, "disjoint_content")
    present = _extensions_in(splits)
    for extension in extensions:
        ctx.check(
            extension in present,
            f"no sample has a {extension} member, so disjoint_content cannot be checked",
            hint=f"the extensions are {listing(sorted(present))}",
        )
    for first, second in combinations(splits, 2):
        if shared := [digest for digest in second.contents if digest in first.contents]:
            examples = [f"{_member(first, digest)} = {_member(second, digest)}" for digest in shared[:EXAMPLES]]
            headline = _leak(first, second, f"the content of {counted(len(shared), 'member')}")
            ctx.check(False, "\n".join([headline, *examples]))


def _leak(first: Split, second: Split, shared: str) -> str:
    return f"splits {first.name} and {second.name} are not disjoint: they share {shared}"


def _can_compare(ctx: rb.Context, splits: Sequence[Split], option: str) -> bool:
    return ctx.check(
        len(splits) > 1,
        f"{option} has nothing to compare: the only split is {splits[0].name}",
        hint="put each split's shards in a folder of its own, or set splits",
    )


def _extensions_in(splits: Sequence[Split]) -> set[str]:
    return {extension for split in splits for extension in split.extension_counts}


def _member(split: Split, digest: str) -> str:
    shard, name = split.contents[digest]
    return f"{name} in {shard.spelled}"
