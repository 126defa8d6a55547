"""Which files a release must have, and which it must not."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import releasebuild.api as rb
from releasebuild.formats.findings import Finding
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.front_matter import states_licence
from releasebuild.steps.model.weights.training_state import TRAINING_STATE

README = ("README", "README.*")
LICENCE = ("LICEN[CS]E*", "*[-_.]LICEN[CS]E", "*[-_.]LICEN[CS]E.*", "COPYING*", "UNLICENSE*")
_EXCLUDE = "exclude it from the release, or allow it"
_MAX_FRONT_MATTER_SIZE = 4 * 1024**2


class Ban(NamedTuple):
    patterns: Sequence[str]
    finding: Finding


PICKLED_WEIGHTS = Ban(
    ("*.pt", "*.pth", "*.ckpt", "*.pkl", "*.pickle", "*pytorch_model*.bin", "adapter_model*.bin"),
    Finding(
        "is a pickle, which can run code when it is loaded", "convert it with torch-zip-convert, or allow it", True
    ),
)
DEFAULT_BANS = (
    Ban(
        (*TRAINING_STATE, "!*.py", "!*.md", "!*.yaml", "!*.yml"),  # optimizer.py is source code, not state
        Finding("is training state", _EXCLUDE, True),
    ),
    PICKLED_WEIGHTS,
    Ban(
        (".env", ".env.*", ".netrc", ".pypirc", ".git-credentials", "!*.example", "!*.sample", "!*.template"),
        Finding("is a file for secrets", "take it out of the release", True),
    ),
    Ban(
        ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.key", "*.p12", "*.pfx"),
        Finding("is named like a private key", "take it out of the release", True),
    ),
)


class Release:
    """The files under check, and how patterns apply to their names."""

    def __init__(self, files: Sequence[rb.InputFile]) -> None:
        self.files = files
        top = files[0].name.partition("/")[0] + "/"
        self._top = top if all(file.name.startswith(top) for file in files) else ""

    def matches(self, patterns: rb.Patterns, name: str) -> bool:
        """A pattern that the user wrote may spell out the top folder that all files share, or leave it out."""
        return patterns.matches(name) or patterns.matches(self.below_top(name))

    def below_top(self, name: str) -> str:
        return name.removeprefix(self._top)

    def having(self, patterns: rb.Patterns) -> list[rb.InputFile]:
        return [file for file in self.files if self.matches(patterns, file.name)]


def forbidden(release: Release, files: Iterable[rb.InputFile], forbid: Sequence[str] | None) -> Iterator[Finding]:
    if forbid is not None:
        patterns = rb.Patterns(forbid, ignore_case=True)
        for file in files:
            if release.matches(patterns, file.name):
                yield Finding("matches a pattern in forbid", _EXCLUDE, True, file=file.spelled)
        return
    bans = [(rb.Patterns(ban.patterns, ignore_case=True), ban.finding) for ban in DEFAULT_BANS]
    for file in files:
        # The top folder is not judged: a release may well be made from one called checkpoint-500.
        name = release.below_top(file.name)
        if finding := next((finding for patterns, finding in bans if patterns.matches(name)), None):
            yield finding._replace(file=file.spelled)


def lacking(release: Release, require: Sequence[str] | None) -> Iterator[Finding]:
    if require is None:
        yield from _lacking_papers(release)
        return
    for pattern in require:
        found = release.having(rb.Patterns([pattern]))
        if not found:
            yield Finding(
                f"{pattern} is required, but missing", "add it to the release, and to this step's inputs", True
            )
        elif not any(file.size for file in found):
            yield Finding("is required, but empty", fatal=True, file=found[0].spelled)


def _lacking_papers(release: Release) -> Iterator[Finding]:
    readmes, licences = (
        [file for file in release.having(rb.Patterns(patterns, ignore_case=True)) if file.size]
        for patterns in (README, LICENCE)
    )
    if not readmes:
        yield Finding("README.md is missing or empty", "say in it what the release holds and how to use it", True)
    if not licences and not any(map(_states_licence, readmes)):
        yield Finding(
            "no licence: there is no LICENSE file, and no license in the front matter of README.md",
            "without one, nobody may use the release",
            True,
        )


def _states_licence(readme: rb.InputFile) -> bool:
    with readme.open() as source:
        return states_licence(decode_text(source.read(_MAX_FRONT_MATTER_SIZE), errors="replace"))
