"""The parts that every kind of spec has: a set of files, the audit of them, and checksums."""

from __future__ import annotations

from collections.abc import Sequence

from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import listing
from releasebuild.cli.commands.init.draft import Draft, pattern
from releasebuild.cli.commands.init.folder import Folder
from releasebuild.steps.audit.checks import policy
from releasebuild.steps.model.weights.training_state import TRAINING_STATE, outermost_folder

PAPERS = {"README.md": ("README", "README.*"), "LICENSE": ("LICEN[CS]E*", "COPYING*")}
"""The usual name of each document that a release needs, and the patterns of all its names."""


def forbidden(folder: Folder) -> list[str]:
    """What `release-check` would refuse by name. A folder of training state is one name, however much it holds."""
    files = list(folder.files.values())
    names = {file.spelled: file.name for file in files}
    findings = policy.forbidden(policy.Release(files), files, None)
    state = Patterns(TRAINING_STATE)
    refused = (names[finding.file or ""] for finding in findings)
    return sorted({outermost_folder(name, state) or name for name in refused})


def add_files(draft: Draft, name: str, folder: Folder, left_out: Sequence[str], output: str | None = None) -> None:
    """A named input of all that the folder holds, but for what is left out and the output folder."""
    draft.table(f"inputs.{name}", root=folder.path or ".")
    left_out = sorted({*left_out, *folder.unfit})
    if left_out:
        draft.doubt(f"left out of the release: {listing(left_out)}")
    exclude(draft, [output, *left_out] if output and not folder.path else left_out)


def exclude(draft: Draft, names: Sequence[str]) -> None:
    if names:
        draft.set(exclude=[pattern(name) for name in names])


def add_papers(draft: Draft, top: Folder, released: Folder | None) -> tuple[list[str], list[InputFile]]:
    """Take README and licence from the spec's folder where the released one has none.

    Returns the entries that a step needs for that, and the documents that the release then has.
    """
    found: list[InputFile] = []
    wanted: list[str] = []
    for usual, patterns in PAPERS.items():
        own = released.having(patterns) if released else []
        found += own or top.having(patterns)
        if not own and (released is None or released.path):
            wanted += [file.name for file in top.having(patterns)] or [usual]
    if wanted:
        draft.table("inputs.papers", optional=wanted)
    return ["@papers"] if wanted else [], found


def papers_to_bring(top: Folder, released: Folder) -> list[InputFile]:
    """The README and the licence in the spec's folder, where the released one has none."""
    return [file for patterns in PAPERS.values() if not released.having(patterns) for file in top.having(patterns)]


def add_audit(
    draft: Draft,
    inputs: Sequence[str],
    papers: Sequence[InputFile],
    *,
    pickles: Sequence[str] = (),
    at_top: bool = False,
) -> None:
    """The `release-check` gate, relaxed only as far as the first build needs, and never silently."""
    comment = "Fails on secrets, pickles, Git LFS pointers, missing shards and the like."
    draft.table("steps.audit", comment, uses="release-check", inputs=inputs)
    if at_top:
        draft.comment("Dot files beside the spec are not part of the release.")
        draft.set(exclude=["/.*"])
    lacking = [finding.message for finding in policy.lacking(policy.Release(papers), None)] if papers else None
    if lacking != []:
        what = "; ".join(lacking or ["there is no README.md and no LICENSE"])
        draft.doubt(f"{what}. Add what is missing, then delete the `require` line so that the gate insists.")
        draft.set(require=[pattern(file.name) for file in papers if file.size])
    if pickles:
        draft.doubt(f"released unconverted, though loading a pickle can run code: {listing(pickles)}")
        draft.set(allow=[pattern(name) for name in pickles])


def add_sums(draft: Draft, inputs: Sequence[str], output: str, **more: Sequence[str]) -> None:
    comment = "What a downloader checks, with `releasebuild verify` or `sha256sum -c`."
    draft.table("steps.sums", comment, uses="sha256sums", inputs=inputs, **more, output=output)
