"""Groups loose files into samples, and gives each a key that the loaders read back whole."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.data.shards.packing.names import portable
from releasebuild.data.shards.problems import Problem
from releasebuild.formats.text.rows import Row

_DOCUMENTS = ("README", "LICENSE", "LICENCE")
_SYSTEM_FILES = ("Thumbs.db", "desktop.ini", "Desktop.ini")
_COMPRESSED = ("gz", "bz2", "xz", "zst", "lz4")
# `datasets` skips a base name that starts with `__`, and `webdataset` a top folder like `__x__`.
_SKIPPED_START = re.compile(r"^(?=__[^/]*__/)|(?:^|(?<=/))(?=__[^/]*$)")


@dataclass(slots=True, eq=False)
class Sample:
    stem: str
    """The name that its files share."""
    key: str
    """Depends on that name alone, so that no other sample can change where this one goes."""
    files: list[tuple[str, rb.InputFile]]
    """With their extensions, in lower case."""
    texts: dict[str, str] = field(default_factory=dict)
    """The members that no file holds, by extension."""
    row: Row | None = None
    group: str | None = None

    @property
    def folder(self) -> str:
        return self.stem.rpartition("/")[0]

    @property
    def spelled(self) -> str:
        return self.files[0][1].spelled


@dataclass(frozen=True)
class Packing:
    samples: list[Sample]
    shards: dict[str, list[list[Sample]]]
    """By split."""
    classes: list[str]
    table: rb.InputFile | None
    """None also if its rows do not fit the samples."""


def gather(ctx: rb.Context) -> list[Sample]:
    """One sample for each name. What is no sample's is left out, with a note or a warning."""
    own = {os.path.normpath(ctx.options[option].place) for option in ("table", "remove") if option in ctx.options}
    suspects = (*_DOCUMENTS, *_SYSTEM_FILES, *map(os.path.basename, own))
    samples: dict[str, Sample] = {}
    others, bare = [], []
    for file in ctx.inputs:
        name = file.name if file.name.isascii() else portable(file.name)
        base = name[name.rfind("/") + 1 :]
        if base.startswith(suspects) and (_is_about_the_data(base) or os.path.normpath(file.place) in own):
            others.append(file.spelled)
            continue
        start, _, extension = base.rpartition(".")
        if not (start and extension):
            bare.append(file.spelled)
            continue
        if extension.lower() in _COMPRESSED and (inner := re.search(r".\.([a-zA-Z]+)$", start)):
            extension = f"{inner[1]}.{extension}"
        stem = name[: -len(extension) - 1]
        if sample := samples.get(stem):
            sample.files.append((extension.lower(), file))
        else:
            samples[stem] = Sample(stem, safe_key(stem), [(extension.lower(), file)])
    if others:
        ctx.info(f"not samples, so left out: {listing(others)}")
    if bare:
        ctx.warn(f"left out, since loaders skip a file without an extension: {listing(bare)}", hint="rename or exclude")
    _join_sidecars(samples)
    return list(samples.values())


def _join_sidecars(samples: dict[str, Sample]) -> None:
    """`1.meta.json` and `1.jpg.json` belong to `1.jpg`. `1.copy.jpg` and `1.2.json` do not."""
    for stem in [stem for stem in samples if "." in stem]:
        owner, word = sidecar_of(stem)
        if sample := samples.get(owner):
            sidecars = samples[stem].files
            if dict(sample.files).keys().isdisjoint(dict(sidecars)):
                sample.files += [(f"{word.lower()}.{extension}", file) for extension, file in sidecars]
                del samples[stem]


def sidecar_of(stem: str) -> tuple[str, str]:
    """The stem of the sample that a file with this stem may belong to, and the word that it adds. Else both empty."""
    owner, _, word = stem.rpartition(".")
    return (owner, word) if owner and re.fullmatch(r"[^\W\d]\w*", word) else ("", "")


def _is_about_the_data(base: str) -> bool:
    return base in _SYSTEM_FILES or base.removesuffix(".md").removesuffix(".txt") in _DOCUMENTS


def safe_key(stem: str) -> str:
    """A loader ends the key at the first dot of the base name."""
    start = stem.rfind("/") + 1
    key = (stem[:start] + stem[start:].replace(".", "_")).replace("\n", "_")
    return _SKIPPED_START.sub("x", key) if "__" in key else key


def collisions(samples: Iterable[Sample]) -> Iterator[Problem]:
    hint = "rename or exclude one of them"
    by_key: dict[str, Sample] = {}
    for sample in samples:
        if (other := by_key.setdefault(sample.key, sample)) is not sample:
            yield Problem(f"has the same key as {other.spelled}: {sample.key}", sample.spelled, hint)
        holders = dict.fromkeys(sample.texts, "what the step writes")
        for extension, file in sample.files:
            if extension in holders:
                message = f"has the same key and extension as {holders[extension]}: {sample.key}.{extension}"
                yield Problem(message, file.spelled, hint if extension not in sample.texts else "exclude it")
            holders[extension] = file.spelled
