"""What the options ask of a whole dataset: that it has the metadata, and no leak between its splits."""

from collections.abc import Collection, Sequence, Set
from heapq import nsmallest
from itertools import combinations

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.data.shards.statistics.measure import DIGEST_DIGITS
from releasebuild.data.shards.statistics.totals import Dataset, Split
from releasebuild.data.splits.checks import EXAMPLES, can_compare, leak


def check_metadata(ctx: rb.Context, splits: Sequence[Split], extensions: Sequence[str], text: str | None) -> bool:
    """Whether any sample has the members that hold metadata and the category, and the fields asked for."""
    present = _extensions_in(splits)
    wanted = {"metadata": ("metadata", extensions), "category_member": ("the category", [text] if text else [])}
    for option, (what, choices) in wanted.items():
        message = f"no sample has a {' or '.join(choices)} member to take {what} from"
        if choices and present.isdisjoint(choices):
            return ctx.check(False, message, hint=f"set {option} to one of: {listing(sorted(present))}")
    found = {"category": any(s.categories for s in splits), "object": any(s.labelled_ids for s in splits)}
    return all(
        ctx.check(found[option], f"no sample's metadata has the {option} field {ctx.options[option]}")
        for option in found
        if option in ctx.options
    )


def check_objects(ctx: rb.Context, dataset: Dataset) -> None:
    splits, required = dataset.splits, ctx.options["disjoint"]
    if required and can_compare(ctx, [split.name for split in splits], "disjoint"):
        for split in splits:
            ctx.check(split.objects, f"split {split.name} has no objects, so disjoint cannot be checked")
    listed = ctx.options["list_objects"] or required  # a warning goes into the lock, which is committed
    for first, second in combinations(splits, 2):
        if shared := dataset.leaked(first, second):
            message = leak(first.name, second.name, examples_of(shared, "object", listed=listed))
            if ctx.check(not required, message):
                ctx.warn(message, hint="disjoint = true makes this a failure")


def check_contents(ctx: rb.Context, splits: Sequence[Split], extensions: Sequence[str], allowed: Set[str]) -> None:
    can_compare(ctx, [split.name for split in splits], "disjoint_content")
    present = _extensions_in(splits)
    unseen = [f"no sample has a {extension} member" for extension in extensions if extension not in present]
    blind = [f"split {split.name} has no {' or '.join(extensions)} member" for split in splits if not split.contents]
    for cause in unseen or blind:
        hint = f"the extensions are {listing(sorted(present))}"
        ctx.check(False, f"{cause}, so disjoint_content cannot be checked", hint=hint)
    known = {digest[:DIGEST_DIGITS] for digest in allowed}
    for first, second in combinations(splits, 2):
        if shared := [digest for digest in second.contents if digest in first.contents and digest not in known]:
            examples = [f"{_member(first, one)} = {_member(second, one)} ({one})" for one in shared[:EXAMPLES]]
            headline = leak(first.name, second.name, f"the content of {counted(len(shared), 'member')}")
            hint = "remove one of each pair, or list its digest in the file of allow_shared"
            ctx.check(False, "\n".join([headline, *examples]), hint=hint)


def examples_of(names: Collection[str], noun: str, *, listed: bool) -> str:
    return counted(len(names), noun) + (f": {listing(nsmallest(EXAMPLES, names), total=len(names))}" if listed else "")


def _extensions_in(splits: Sequence[Split]) -> set[str]:
    return {extension for split in splits for extension in split.extension_counts}


def _member(split: Split, digest: str) -> str:
    shard, name = split.contents[digest]
    return f"{name} in {shard.spelled}"
