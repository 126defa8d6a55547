"""The spec for tar shards, released in place: statistics, indexes, the audit, and checksums."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Sequence
from itertools import chain

from releasebuild.api.errors import blame
from releasebuild.api.files import InputFile
from releasebuild.api.wording import listing
from releasebuild.cli.commands.init import sections
from releasebuild.cli.commands.init.draft import Draft
from releasebuild.cli.commands.init.folder import Folder
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.samples import survey
from releasebuild.formats.tar.scanner import Scanner
from releasebuild.formats.tar.suffixes import stem_of, tar_suffix

_SPLIT = re.compile(r"([\w.-]*[-_.])?(train|training|val|valid|validation|dev|eval|test)(?=[-_.0-9])", re.IGNORECASE)


def find_shards(top: Folder, checkpoints: Collection[str]) -> list[InputFile]:
    """The archives, if they are a dataset rather than somebody's backups."""
    archives = [file for name, file in top.files.items() if tar_suffix(name) and name not in checkpoints]
    nested = [file for file in archives if "/" in file.name]
    if len(nested) * 2 > len(archives) and _common_folder(nested):
        archives = nested
    series = {re.sub("[0-9]+", "0", stem_of(posixpath.basename(file.name))) for file in archives}
    if len(series) < len(archives) or (archives and _holds_samples(min(archives, key=lambda file: file.size))):
        return archives
    return []


def add_dataset(draft: Draft, top: Folder, shards: Sequence[InputFile]) -> None:
    released = top.enter(_common_folder(shards))
    names = [name for name in released.files if tar_suffix(name)]
    suffixes = sorted({name.removeprefix(stem_of(name)) for name in names})
    draft.table("inputs.shards", root=released.path or ".", include=[f"**/*{suffix}" for suffix in suffixes])
    sections.exclude(draft, released.unfit)
    sections.add_files(draft, "dataset", released, sections.forbidden(released))
    papers = released.having(chain(*sections.PAPERS.values()))
    if outside := sections.papers_to_bring(top, released):
        comment = "Into the folder that is released."
        draft.table("steps.papers", comment, uses="copy", inputs=[file.name for file in outside], output=released.path)

    comment = "Counts the samples, and fails on a damaged shard. It can check for leaks between splits too."
    draft.table("steps.stats", comment, uses="webdataset-stats", inputs=["@shards"])
    _add_splits(draft, names)
    draft.set(output=released.free_path("stats.json"))
    if not any(f"{name}.index" in released.files for name in names):
        comment = "Random access to each shard, with releasebuild.IndexedTar."
        draft.table("steps.index", comment, uses="tar-index", inputs=["@shards"], needs=["stats"])
        draft.set(output=released.path or ".")
    sections.add_audit(draft, ["@dataset"], [*papers, *outside], at_top=not released.path)
    sections.add_sums(draft, ["@dataset"], released.free_path("SHA256SUMS"), needs=["audit"])


def _add_splits(draft: Draft, names: Sequence[str]) -> None:
    """Folders are splits by themselves, and so is one flat folder."""
    loose = [name for name in names if "/" not in name]
    matches = [match for name in loose if (match := _SPLIT.match(name))]
    splits = {match[2]: f"{match[0]}[-_.0-9]*" for match in matches}
    if len(matches) == len(names) and len(splits) == len({match[0] for match in matches}):
        draft.set(splits=splits)
    elif matches or 0 < len(loose) < len(names):
        draft.doubt(f"the splits cannot be told from where the shards lie ({listing(names)}), so all count as one")
        draft.set(splits={"all": "*"})


def _common_folder(files: Sequence[InputFile]) -> str:
    return posixpath.commonpath([posixpath.dirname(file.name) for file in files])


def _holds_samples(archive: InputFile) -> bool:
    with blame(archive, FormatError), archive.open() as stream:
        found = survey(Scanner(stream))
    return found.samples > 0 and not found.findings
