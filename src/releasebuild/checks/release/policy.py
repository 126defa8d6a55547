"""Which files a release must have, and which it must not."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import releasebuild.api as rb
from releasebuild.checks.release import rules
from releasebuild.conventions.training_state import TRAINING_STATE
from releasebuild.formats.findings import Finding
from releasebuild.formats.text import front_matter
from releasebuild.formats.text.decoding import decode_text

README = ("README", "README.*")
LICENCE = ("LICEN[CS]E*", "*[-_.]LICEN[CS]E", "*[-_.]LICEN[CS]E.*", "COPYING*", "UNLICENSE*")


class Ban(NamedTuple):
    patterns: Sequence[str]
    finding: Finding


PICKLED_WEIGHTS = Ban(
    ("*.pt", "*.pth", "*.ckpt", "*.pkl", "*.pickle", "*pytorch_model*.bin", "adapter_model*.bin"),
    rules.PICKLE("is a pickle, which can run code when it is loaded"),
)
DEFAULT_BANS = (
    Ban(TRAINING_STATE, rules.TRAINING_STATE("is training state")),
    PICKLED_WEIGHTS,
    Ban(
        (".env", ".env.*", ".netrc", ".pypirc", ".git-credentials", "!*.example", "!*.sample", "!*.template"),
        rules.SECRET_FILE("is a file for secrets"),
    ),
    Ban(
        ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.key", "*.p12", "*.pfx"),
        rules.SECRET_FILE("is named like a private key"),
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
                yield rules.FORBIDDEN("matches a pattern in forbid", file.spelled)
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
            hint = "add it to the release, and to this step's inputs"
            yield rules.REQUIRED(f"{pattern} is required, but missing", hint=hint)
        elif not any(file.size for file in found):
            yield rules.REQUIRED("is required, but empty", found[0].spelled)


def _lacking_papers(release: Release) -> Iterator[Finding]:
    readmes, licences = (
        [file for file in release.having(rb.Patterns(patterns, ignore_case=True)) if file.size]
        for patterns in (README, LICENCE)
    )
    if not readmes:
        yield rules.NO_README("README.md is missing or empty")
    if not licences and not any(map(_states_licence, readmes)):
        yield rules.NO_LICENCE("no licence: there is no LICENSE file, and no license in the front matter of README.md")


def _states_licence(readme: rb.InputFile) -> bool:
    with readme.open() as source:
        return front_matter.states_licence(decode_text(source.read(front_matter.MAX_SIZE), errors="replace"))
