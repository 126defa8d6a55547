"""Mistakes in a card's front matter."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

from releasebuild.checks.release import rules
from releasebuild.checks.release.repository import Repository, card_start
from releasebuild.formats.findings import Finding
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.front_matter import MAX_SIZE, states_licence

_LICENCE_ID = re.compile(r"[a-z0-9][a-z0-9._+-]*")
_REPOSITORY_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def judge_card(repository: Repository) -> Iterator[Finding]:
    if repository.card is None:
        return
    file, fields, data = repository.card.spelled, repository.fields, card_start(repository.card)
    if repository.problem:
        yield rules.FRONT_MATTER(str(repository.problem), file, repository.problem.hint)
        return
    if fields and not _is_utf8(data):
        yield rules.FRONT_MATTER("is not UTF-8, so loaders cannot read its front matter", file, "save it as UTF-8")
    elif fields.get("configs") and data.startswith(codecs.BOM_UTF8):
        message = "starts with a byte order mark, so datasets does not see the configs in its front matter"
        yield rules.FRONT_MATTER(message, file, "save it as UTF-8 without one")
    if not fields.get("license") and states_licence(decode_text(data, errors="replace")):
        hint = "write license, in lower case, between two lines of exactly --- at the very top"
        yield rules.UNSEEN_LICENCE("the Hub would not see the licence in its front matter", file, hint)
    for licence in _listed(fields.get("license")):
        if not _LICENCE_ID.fullmatch(licence):
            hint = "write an id in lower case, such as apache-2.0, or other"
            yield rules.UNSEEN_LICENCE(
                f"the Hub would not know the license {licence!r} in its front matter", file, hint
            )
    for model in _listed(fields.get("base_model")):
        if not _REPOSITORY_ID.fullmatch(model):
            yield rules.BASE_MODEL("base_model in its front matter is not the id of a repository", file)


def _listed(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item]


def _is_utf8(start: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) < MAX_SIZE)
    except UnicodeDecodeError:
        return False
    return True
