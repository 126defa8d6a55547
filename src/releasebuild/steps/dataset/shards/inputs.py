"""Which inputs are shards, how they lie in folders, and what their categories are called."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.formats.text.labels import read_labels


class Shard(NamedTuple):
    file: rb.InputFile
    place: str
    """Its path inside the dataset: `train/0.tar`, or `0.tar` in a flat folder."""


def find_shards(ctx: rb.Context, *, used: Iterable[rb.InputFile] = ()) -> list[Shard]:
    """The inputs that are named like archives, sorted by place. The others are listed, unless they are `used`."""
    files = list({os.path.normpath(file.location): file for file in ctx.inputs if tar_suffix(file.name)}.values())
    if not files:
        raise rb.StepError(
            f"no shard among the inputs: {listing(file.spelled for file in ctx.inputs)}",
            hint="a shard's name ends in .tar, .tar.gz, .tgz, .tar.zst, .tar.xz or .tar.bz2",
        )
    known = set(used)
    if others := [file.spelled for file in ctx.inputs if not tar_suffix(file.name) and file not in known]:
        ctx.info(f"not shards, so left out: {listing(others)}")
    top = _top_folder(files, os.path.normpath(ctx.output.destination))
    return sorted((Shard(file, path_below(top, file)) for file in files), key=lambda shard: shard.place)


def _top_folder(files: Sequence[rb.InputFile], output: str) -> str:
    common = common_folder(files)
    if os.path.commonpath([common, output]) == output:
        return output  # built in place, so what is written for a shard goes beside it
    # `shards` holding only `train/` is a dataset of one split, and keeps its layout when `val/` arrives.
    if all(folder_of(file) == common and file.name.count("/") > 1 for file in files):
        return os.path.dirname(common)
    return common


def load_labels(file: rb.InputFile | None) -> dict[str, str]:
    if file is None:
        return {}
    with rb.blame(file, FormatError), file.open() as stream:
        return read_labels(stream)


def folder_of(file: rb.InputFile) -> str:
    return os.path.dirname(os.path.normpath(file.location))


def common_folder(files: Iterable[rb.InputFile]) -> str:
    return os.path.commonpath(list({folder_of(file) for file in files}))


def path_below(folder: str, file: rb.InputFile) -> str:
    return os.path.normpath(file.location)[len(folder) :].lstrip("/")
