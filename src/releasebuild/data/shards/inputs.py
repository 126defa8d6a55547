"""Which inputs are shards, and how they lie in folders."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.formats.tar.suffixes import tar_suffix


class Shard(NamedTuple):
    file: rb.InputFile
    place: str
    """Its path inside the dataset: `train/0.tar`, or `0.tar` in a flat folder."""


def find_shards(ctx: rb.Context, *, used: Iterable[rb.InputFile] = (), output: str = "") -> list[Shard]:
    """The inputs that are named like archives, sorted by place. The others are listed, unless they are `used`.

    `output` is the step's output folder as the spec spells it.
    """
    files = list({os.path.normpath(file.place): file for file in ctx.inputs if tar_suffix(file.name)}.values())
    if not files:
        raise rb.StepError(
            f"no shard among the inputs: {listing(file.spelled for file in ctx.inputs)}",
            hint="a shard's name ends in .tar, .tar.gz, .tgz, .tar.zst, .tar.xz or .tar.bz2",
        )
    known = set(used)
    if others := [file.spelled for file in ctx.inputs if not tar_suffix(file.name) and file not in known]:
        ctx.info(f"not shards, so left out: {listing(others)}")
    if any(map(mount_of, [output, *(file.spelled for file in files)])):
        paths = {file: _without_mount(file.spelled) for file in files}
        top = _top_folder(paths, _without_mount(output) if output else None)
    else:
        paths = {file: os.path.normpath(file.place) for file in files}
        top = _top_folder(paths, os.path.normpath(ctx.output.destination))
    shards = (Shard(file, path[len(top) :].lstrip("/")) for file, path in paths.items())
    return sorted(shards, key=lambda shard: shard.place)


def mount_of(spelled: str) -> str | None:
    """The name under `[paths]` that a path starts with. Its value differs between machines, so no output holds it."""
    return found[1] if (found := re.match(r"\$\{([^}]+)\}", spelled)) else None


def _without_mount(spelled: str) -> str:
    """A path that is the same on every machine: the name stands for its value, as a folder."""
    return os.path.normpath("/" + re.sub(r"^\$\{([^}]+)\}", r"\1", spelled).lstrip("/"))


def _top_folder(paths: Mapping[rb.InputFile, str], output: str | None) -> str:
    folders = {os.path.dirname(path) for path in paths.values()}
    common = os.path.commonpath(list(folders))
    if output and os.path.commonpath([common, output]) == output:
        return output  # built in place, so what is written for a shard goes beside it
    # `shards` holding only `train/` is a dataset of one split, and keeps its layout when `val/` arrives.
    if len(folders) == 1 and all(file.name.count("/") > 1 for file in paths):
        return os.path.dirname(common)
    return common
