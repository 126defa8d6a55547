"""Which files a release must have, and which it must not."""

import re
from collections.abc import Sequence
from typing import ClassVar

import releasebuild.api as rb
from releasebuild.checks.release.reading import peek
from releasebuild.checks.release.reading.audit import Audit, ContentRule, Findings, ReleaseRule
from releasebuild.checks.release.reading.content import Content
from releasebuild.conventions.cards import LICENCE, README, card_text
from releasebuild.conventions.repository import top_folder
from releasebuild.conventions.training_state import TRAINING_STATE
from releasebuild.formats.text.front_matter import states_licence

_EXCLUDE = "exclude it from the release, or allow it"
# A ZIP whose first member is data.pkl, or the magic number that starts the older format, as pickle stores it.
_TORCH_SAVE = re.compile(
    rb"PK\x03\x04.{26}[^/]{1,255}/data\.pkl|\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", re.DOTALL
)


class NoReadme(ReleaseRule):
    """There is no `README*`, or it is empty."""

    name = "no-readme"
    hint = "say in it what the release holds and how to use it"

    def check(self, release: Audit) -> Findings:
        if "require" not in release.options and not _documents(release.inputs, README):
            yield rb.Finding("README.md is missing or empty")


class NoLicence(ReleaseRule):
    """There is no `LICENSE*` or `COPYING*` file, and no licence in the front matter of a README."""

    name = "no-license"
    hint = "add a LICENSE file; without a licence, nobody may use the release"

    def check(self, release: Audit) -> Findings:
        if "require" in release.options or _documents(release.inputs, LICENCE):
            return
        if not any(peek(release.ctx, _states_licence, _documents(release.inputs, README)).values()):
            yield rb.Finding("no licence: there is no LICENSE file, and no license in the front matter of README.md")


class RequiredFile(ReleaseRule):
    """A pattern in `require` matches no file, or only empty files."""

    name = "required-file"
    hint = "add it to the release, and to this step's inputs"

    def check(self, release: Audit) -> Findings:
        for pattern in release.options.get("require", ()):
            patterns = rb.Patterns([pattern])
            if not (found := [file for file in release.inputs if release.matches(patterns, file.name)]):
                yield rb.Finding(f"{pattern} is required, but missing")
            elif not any(file.size for file in found):
                yield rb.Finding("is required, but empty", found[0], hint="write its content")


class ForbiddenFile(ReleaseRule):
    """A file matches a pattern in `forbid`."""

    name = "forbidden-file"
    hint = _EXCLUDE

    def check(self, release: Audit) -> Findings:
        patterns = rb.Patterns(release.options.get("forbid", ()), ignore_case=True)
        for file in release.files if patterns else ():
            if release.matches(patterns, file.name):
                yield rb.Finding("matches a pattern in forbid", file)


class _DefaultBan(ReleaseRule):
    """Applies unless the spec sets `forbid`."""

    patterns: ClassVar[dict[str, Sequence[str]]]
    """By message."""

    def check(self, release: Audit) -> Findings:
        banned = {} if "forbid" in release.options else forbidden_by_default([file.name for file in release.inputs])
        for file in release.files:
            if (message := banned.get(file.name)) and message in self.patterns:
                yield rb.Finding(message, file)


class TrainingState(_DefaultBan):
    """A file only serves to resume training, such as `optimizer.pt` or anything in `checkpoint-500/`."""

    name = "training-state"
    hint = _EXCLUDE
    patterns: ClassVar = {"is training state": TRAINING_STATE}


class Pickle(_DefaultBan, ContentRule):
    """A file is a pickle: `*.pt`, `*.pkl`, `pytorch_model.bin` and the like, or anything that `torch.save` wrote.

    Loading a pickle can run any code, so many users and scanners refuse it.
    """

    name = "pickle"
    hint = "convert it with torch-zip-convert, or allow it, which skips all its checks"
    message = "is a pickle, which can run code when it is loaded"
    patterns: ClassVar = {
        message: ("*.pt", "*.pth", "*.ckpt", "*.pkl", "*.pickle", "*pytorch_model*.bin", "adapter_model*.bin")
    }

    def inspect(self, content: Content) -> Findings:
        if _TORCH_SAVE.match(content.head):
            yield rb.Finding(self.message)

    def check(self, release: Audit) -> Findings:
        if "forbid" not in release.options:
            yield from (*_DefaultBan.check(self, release), *ContentRule.check(self, release))


class SecretFile(_DefaultBan):
    """A file has a name that is used for secrets, such as `.env`, `.netrc`, `id_rsa` or `*.key`."""

    name = "secret-file"
    hint = "take it out of the release"
    patterns: ClassVar = {
        "is a file for secrets": (
            *(".env", ".env.*", ".netrc", ".pypirc", ".git-credentials"),
            *("!*.example", "!*.sample", "!*.template"),
        ),
        "is named like a private key": ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.key", "*.p12", "*.pfx"),
    }


def forbidden_by_default(names: Sequence[str]) -> dict[str, str]:
    """The names that the default bans refuse, each with the first reason."""
    bans = TrainingState.patterns | Pickle.patterns | SecretFile.patterns
    top = top_folder(names)  # it is not judged: a release may well be made from checkpoint-500/
    banned: dict[str, str] = {}
    for message, texts in reversed(bans.items()):
        patterns = rb.Patterns(texts, ignore_case=True)
        banned |= {name: message for name in names if patterns.matches(name.removeprefix(top))}
    return banned


def missing_docs(files: Sequence[rb.InputFile]) -> list[type[rb.Rule]]:
    """Which of `NoReadme` and `NoLicence` these files would fail."""
    readmes = _documents(files, README)
    has_licence = _documents(files, LICENCE) or any(map(_states_licence, readmes))
    return [rule for rule, found in ((NoReadme, readmes), (NoLicence, has_licence)) if not found]


def _states_licence(readme: rb.InputFile) -> bool:
    return states_licence(card_text(readme))


def _documents(files: Sequence[rb.InputFile], names: Sequence[str]) -> list[rb.InputFile]:
    patterns = rb.Patterns(names, ignore_case=True)
    return [file for file in files if file.size and patterns.matches(file.name)]
