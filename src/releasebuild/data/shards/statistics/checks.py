"""What must hold across a dataset's shards: whole samples, metadata, and no leak between splits."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence, Set
from heapq import nsmallest
from itertools import combinations

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.data.shards.statistics.measure import DIGEST_DIGITS
from releasebuild.data.shards.statistics.totals import Split
from releasebuild.data.splits.checks import EXAMPLES, can_compare, leak
from releasebuild.formats.errors import COPY_AGAIN
from releasebuild.formats.findings import Finding, Rule

_CUT_SHARD = Rule("cut-shard", hint=COPY_AGAIN)
_SCOPE = 'if an id means one thing in every category, set object_scope = "global"; if not, "category"'
_SHARED_ID = Rule("shared-id", fatal=False, hint=_SCOPE)


def judge_unmarked(splits: Sequence[Split]) -> Iterator[Finding]:
    """A shard that was cut inside its first sample. Its own split says what a sample has, if it can."""
    for split in splits:
        if split.unmarked:
            usual = _in_every_sample([split]) or _in_every_sample(splits)
            for shard, measurement in split.unmarked.items():
                if lacking := sorted(usual.difference(measurement["extensions"])):
                    cause = f"its last sample, {measurement['lone_key']}, lacks the {listing(lacking)} of other shards"
                    yield _CUT_SHARD(f"is truncated: it has no end-of-archive marker, and {cause}", shard.spelled)


def _in_every_sample(splits: Sequence[Split]) -> set[str]:
    """The extensions, leaving aside the shards that are in doubt."""
    doubted = [measurement for split in splits for measurement in split.unmarked.values()]
    counts = sum((split.extension_counts for split in splits), Counter[str]())
    counts -= Counter(extension for measurement in doubted for extension in measurement["extensions"])
    samples = sum(split.samples for split in splits) - len(doubted)
    return {extension for extension, count in counts.items() if count == samples}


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


def judge_objects(ctx: rb.Context, splits: Sequence[Split], allowed: Set[str]) -> Iterator[Finding]:
    required = ctx.options["disjoint"]
    if required and can_compare(ctx, [split.name for split in splits], "disjoint"):
        for split in splits:
            ctx.check(split.objects, f"split {split.name} has no objects, so disjoint cannot be checked")
    # A warning goes into the lock, which is committed.
    listed = ctx.options["list_objects"]
    for first, second in combinations(splits, 2):
        both = {f"{category}/{id_}" if category else id_: id_ for category, id_ in first.objects & second.objects}
        if shared := [name for name, id_ in both.items() if name not in allowed and id_ not in allowed]:
            message = leak(first.name, second.name, _some(shared, "object", listed=listed or required))
            yield Finding(message, None if required else "disjoint = true makes this a failure", fatal=required)
        elif first.by_category and "object_scope" not in ctx.options:
            ids = {id_ for _, id_ in first.labelled_ids}.intersection(id_ for _, id_ in second.labelled_ids)
            if ids := ids.difference(allowed, both.values()):
                which = _some(ids, "id", listed=listed)
                yield _SHARED_ID(f"splits {first.name} and {second.name} share, under different categories, {which}")


def judge_contents(
    ctx: rb.Context, splits: Sequence[Split], extensions: Sequence[str], allowed: Set[str]
) -> Iterator[Finding]:
    can_compare(ctx, [split.name for split in splits], "disjoint_content")
    present = _extensions_in(splits)
    unseen = [f"no sample has a {extension} member" for extension in extensions if extension not in present]
    blind = [f"split {split.name} has no {' or '.join(extensions)} member" for split in splits if not split.contents]
    for cause in unseen or blind:
        hint = f"the extensions are {listing(sorted(present))}"
        yield Finding(f"{cause}, so disjoint_content cannot be checked", hint, fatal=True)
    known = {digest[:DIGEST_DIGITS] for digest in allowed}
    for first, second in combinations(splits, 2):
        if shared := [digest for digest in second.contents if digest in first.contents and digest not in known]:
            examples = [f"{_member(first, one)} = {_member(second, one)} ({one})" for one in shared[:EXAMPLES]]
            headline = leak(first.name, second.name, f"the content of {counted(len(shared), 'member')}")
            hint = "remove one of each pair, or list its digest in the file of allow_shared"
            yield Finding("\n".join([headline, *examples]), hint, fatal=True)


def _some(names: Collection[str], noun: str, *, listed: bool) -> str:
    return counted(len(names), noun) + (f": {listing(nsmallest(EXAMPLES, names), total=len(names))}" if listed else "")


def _extensions_in(splits: Sequence[Split]) -> set[str]:
    return {extension for split in splits for extension in split.extension_counts}


def _member(split: Split, digest: str) -> str:
    shard, name = split.contents[digest]
    return f"{name} in {shard.spelled}"
