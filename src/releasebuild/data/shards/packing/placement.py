"""Chooses each sample's split and shard from a hash of its own name, so that other samples have no say."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from hashlib import blake2b
from itertools import accumulate
from typing import Any

import releasebuild.api as rb
from releasebuild.api.sizes import parse_size
from releasebuild.api.wording import counted, listing
from releasebuild.conventions.splits import split_word
from releasebuild.data.shards.packing.options import MAX_SHARDS

DEFAULT_SPLIT = "train"
BITS = 64
BESIDE_SPLITS = "move it into one, or exclude it; to put all in one split, set splits = { train = 1 }"


def draw(purpose: str, seed: int, text: str) -> int:
    """A uniform number of `BITS` bits. Released datasets depend on it, so it never changes."""
    data = f"{purpose}\0{seed}\0{text}".encode("utf-8", "surrogatepass")
    return int.from_bytes(blake2b(data, digest_size=BITS // 8).digest(), "big")


def draw_group(seed: int, group: str) -> int:
    """`P01` and `p01` may be one patient, and if they are two, it does no harm to keep them together."""
    return draw("split", seed, group.casefold())


def split_bounds(fractions: Mapping[str, float]) -> tuple[list[str], list[int]]:
    """The names of the splits, and the draws at which the second and each later one start."""
    names = sorted(name for name, fraction in fractions.items() if fraction)
    ends = list(accumulate(fractions[name] for name in names))
    return names, [int(end / ends[-1] * 2**BITS) for end in ends[:-1]]


def split_level(folders: Collection[str], *, classes: bool) -> int | None:
    """How deep the folders lie that are named like splits. A class's folder is none, though a class may be `train`."""
    paths = [(posixpath.dirname(folder) if classes else folder).split("/") for folder in folders]
    lone = None
    for depth in range(max(map(len, paths))):
        names = {path[depth].lower() for path in paths if len(path) > depth and path[depth]}
        named = [name for name in names if split_word(name)]
        plain = sum(split_word(name) == name for name in named)
        if named and (len(named) == len(names) or plain > 1 or (plain and 2 * len(named) >= len(names))):
            if len(names) > 1:
                return depth
            lone = depth if lone is None else lone
    return lone


def split_of_folder(folder: str, level: int | None) -> str | None:
    """None if it lies beside the folders of the splits."""
    if level is None:
        return DEFAULT_SPLIT
    return re.sub(r"\W", "_", parts[0].lower()) if folder and (parts := folder.split("/")[level:]) else None


def check_splits(ctx: rb.Context, splits: Collection[str], noun: str) -> None:
    """Compare the splits that have any sample with those that the options name."""
    fractions = ctx.options.get("splits", {})
    for name in sorted(name for name in fractions if fractions[name] and name not in splits):
        ctx.warn(f"no {noun} falls into split {name}", hint="raise its fraction, or try another seed")
    for option in ("shards", "shard_size"):
        named = ctx.options[option] if isinstance(ctx.options.get(option), dict) else {}
        for name in sorted(named.keys() - splits - fractions.keys()):
            ctx.check(False, f"{option} names the split {name}, but the splits are {listing(splits)}")
    if unknown := [name for name in splits if not split_word(name)]:
        ctx.info(f"datasets finds {listing(unknown)} only if the card's configs say so")


def shard_starts(
    ctx: rb.Context, split: str, size: int, default_size: str, rank: Callable[[int], int], noun: str
) -> list[int]:
    """Where each shard starts among a split's samples in the order of their draws, and then their number.

    `rank` counts the draws below a number. Each shard has an equal range of draws. Where one would be empty there
    are fewer: half as many, unless `shards` pins the number.
    """
    pinned = _of_split(ctx.options, "shards", split)
    needed = max(1, -(-size // parse_size(_of_split(ctx.options, "shard_size", split) or default_size)))
    wanted = count = int(pinned or min(1 << (needed - 1).bit_length(), MAX_SHARDS))
    while True:
        starts = sorted({rank(-(-(number << BITS) // count)) for number in range(count + 1)})
        if pinned or len(starts) > count:
            break
        count //= 2
    fewer = f" (not {wanted:,}, or some would be empty)" if len(starts) <= wanted else ""
    shards = counted(len(starts) - 1, "shard")
    ctx.info(f"{split}: {counted(starts[-1], noun)}, {rb.format_size(size)}, {shards}{fewer}")
    return starts


def _of_split(options: Mapping[str, Any], option: str, split: str) -> Any:
    value = options.get(option)
    return value.get(split) if isinstance(value, dict) else value
