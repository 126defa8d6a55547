"""Mistakes in a card. A card is a `README.md` with no other in a folder above it."""

import codecs
from abc import abstractmethod
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.release.reading.audit import Audit, Findings, ReleaseRule
from releasebuild.conventions.cards import LICENCE_ID, REPOSITORY_ID, card_start, card_text
from releasebuild.conventions.repository import Repository
from releasebuild.formats.text.front_matter import MAX_SIZE, states_licence


class _CardRule(ReleaseRule):
    @abstractmethod
    def judge(self, card: rb.InputFile, repository: Repository) -> Findings: ...

    def check(self, release: Audit) -> Findings:
        for repository in release.repositories:
            if repository.card:
                yield from release.checked(self.judge(repository.card, repository))


class FrontMatter(_CardRule):
    """The card's front matter is not a YAML table in UTF-8, repeats a key, or has `configs` after a byte order mark."""

    name = "front-matter"

    def judge(self, card: rb.InputFile, repository: Repository) -> Findings:
        if repository.problem:
            yield rb.Finding(str(repository.problem), card, hint=repository.problem.hint)
        elif repository.fields and not _is_utf8(card_start(card)):
            yield rb.Finding("is not UTF-8, so loaders cannot read its front matter", card, hint="save it as UTF-8")
        elif repository.fields.get("configs") and card_start(card).startswith(codecs.BOM_UTF8):
            message = "starts with a byte order mark, so datasets does not see the configs in its front matter"
            yield rb.Finding(message, card, hint="save it as UTF-8 without one")


class UnseenLicence(_CardRule):
    """The Hub would not see the card's licence. It only reads `license`, with an id in lower case, at the very top."""

    name = "unseen-license"
    hint = "write license, in lower case, between two lines of exactly --- at the very top"

    def judge(self, card: rb.InputFile, repository: Repository) -> Findings:
        licences = _listed(repository.fields.get("license"))
        if not (licences or repository.problem) and states_licence(card_text(card)):
            yield rb.Finding("the Hub would not see the licence in its front matter", card)
        for licence in licences:
            if not LICENCE_ID.fullmatch(licence):
                message = f"the Hub would not know the license {licence!r} in its front matter"
                yield rb.Finding(message, card, hint="write an id in lower case, such as apache-2.0, or other")


class BaseModel(_CardRule):
    """`base_model` in the front matter is not the id of a repository. Often it is a path on the training machine."""

    name = "base-model"
    severity = "warning"
    hint = "write its id on the Hub, such as owner/name, or leave it out"

    def judge(self, card: rb.InputFile, repository: Repository) -> Findings:
        if not all(map(REPOSITORY_ID.fullmatch, _listed(repository.fields.get("base_model")))):
            yield rb.Finding("base_model in its front matter is not the id of a repository", card)


def _listed(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item]


def _is_utf8(start: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) < MAX_SIZE)
    except UnicodeDecodeError:
        return False
    return True
