"""Values that occur twice: in two splits, or in one."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing, suggest
from releasebuild.data.rows.digests import DIGEST, DIGEST_SIZE, Digests, hex_digests
from releasebuild.data.splits.checks import EXAMPLES, can_compare, leak
from releasebuild.data.tables.measure import digest_of, find_values
from releasebuild.data.tables.statistics import TableSplit


def check_unique(ctx: rb.Context, splits: Sequence[TableSplit], key: str) -> None:
    for split in splits:
        if _has_values(ctx, split, key, "unique"):
            digests = np.concatenate(split.digests[key])
            digests.sort()
            if len(repeated := np.unique(digests[1:][digests[1:] == digests[:-1]])):
                ctx.check(False, f"split {split.name} is not unique: it repeats {_examples(ctx, split, key, repeated)}")


def check_disjoint(ctx: rb.Context, splits: Sequence[TableSplit], key: str, allowed: Collection[str]) -> None:
    """`allowed` has values, or their SHA-256."""
    given = [bytes.fromhex(text)[:DIGEST_SIZE] for text in allowed if re.fullmatch("[0-9a-f]{64}", text)]
    exempt = np.array([*given, *map(digest_of, allowed)], DIGEST)
    can_compare(ctx, [split.name for split in splits], "disjoint")
    seen = [split for split in splits if _has_values(ctx, split, key, "disjoint")]
    distinct = {split.name: np.unique(np.concatenate(split.digests[key])) for split in seen}
    for first, second in combinations(seen, 2):
        shared = np.intersect1d(distinct[first.name], distinct[second.name], assume_unique=True)
        if len(shared := np.setdiff1d(shared, exempt)):
            ctx.check(False, leak(first.name, second.name, _examples(ctx, second, key, shared)))


def _has_values(ctx: rb.Context, split: TableSplit, key: str, option: str) -> bool:
    return ctx.check(
        any(map(len, split.digests[key])),
        f"split {split.name} has no value of {key}, so {option} cannot be checked",
        hint=None if key in split.types else suggest(key, split.types, "its columns are"),
    )


def _examples(ctx: rb.Context, split: TableSplit, key: str, digests: Digests) -> str:
    """Only digests are kept, so the first table that has any of them is read again for examples."""
    found = (np.intersect1d(own, digests)[:EXAMPLES] for own in split.digests[key])
    table, wanted = next(pair for pair in zip(split.tables, found, strict=True) if len(pair[1]))
    [examples] = ctx.map(find_values, [(table, key, hex_digests(wanted))])
    shown = listing(examples, total=len(digests))
    return f"{counted(len(digests), 'value')} of {key}, as in {table['file'].spelled}: {shown}"
