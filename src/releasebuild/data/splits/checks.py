"""What must hold across splits: the expected counts, and no leak."""

import re
from collections.abc import Mapping, Sequence

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.rows import read_list

EXAMPLES = 5

Counts = Mapping[str, Mapping[str, int]]
"""By split, and by what is counted."""


def check_counts(ctx: rb.Context, actual: Counts, expected: Counts) -> None:
    for name, counts in expected.items():
        if ctx.check(name in actual, f"expected a split named {name}, but the splits are {listing(actual)}"):
            for what, count in counts.items():
                found = actual[name][what]
                ctx.check(found == count, f"split {name} has {found} {what}, but {count} are expected")


def can_compare(ctx: rb.Context, splits: Sequence[str], option: str) -> bool:
    return ctx.check(
        len(splits) > 1,
        f"{option} has nothing to compare: the only split is {splits[0]}",
        hint="put each split's shards in a folder of its own, or set splits",
    )


def leak(first: str, second: str, shared: str) -> str:
    return f"splits {first} and {second} are not disjoint: they share {shared}"


def load_allowed(file: rb.InputFile | None) -> set[str]:
    """The ids and digests of `allow_shared`. A digest is in lower case, and may start a line of `sha256sum`."""
    if file is None:
        return set()
    with rb.blame(file, FormatError), file.open() as stream:
        entries = {text for entry in read_list(stream) for text in entry.readings}
    return entries | {found[1].lower() for text in entries if (found := re.match(r"\\?([0-9a-fA-F]{32,})(\s|$)", text))}
