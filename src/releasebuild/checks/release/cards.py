"""Mistakes in a card. A card is a `README.md` with no other in a folder above it."""

import codecs
import re
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.checks.release.reading import Item, learn
from releasebuild.checks.release.reading.audit import Audit, Findings, ReleaseRule
from releasebuild.conventions.cards import LICENCE_ID, REPOSITORY_ID, card_start, card_text, model_index_problem
from releasebuild.conventions.chat_templates import find_chat_templates
from releasebuild.conventions.model_files import TOKENIZER_CONFIG
from releasebuild.conventions.repository import Repository
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.front_matter import MAX_SIZE, states_licence

_NOT_PROSE = re.compile(
    r"\A\s*---\n.*?\n---|(```|~~~).*?\1|(`+)[^`\n]+\2|<(pre|code)\b.*?</\3>|<!--.*?-->|\n\n(?:(?: {4}|\t)[^\n]*\n?)+",
    re.DOTALL,
)
"""Front matter, code and comments. Cards show their prompts' templates there."""
_PLACEHOLDER = re.compile(
    r"\[More\sInformation\sNeeded\]|^More\sinformation\sneeded(?=\s*$)|\{\{ [\w.]+ (?:\|[^{}\n]+)?\}\}", re.I | re.M
)
"""As the forms of huggingface_hub and the Trainer leave them, and a template that was never rendered."""
_MAY_HOLD_TEMPLATE = re.compile(r"(tokenizer|processor)_config\.json|chat_template\.\w+|additional_chat_templates/.+")


class FrontMatter(ReleaseRule):
    """The card's front matter is not a YAML table in UTF-8, repeats a key, or has `configs` after a byte order mark."""

    name = "front-matter"

    def check_card(self, card: rb.InputFile, repository: Repository) -> Findings:
        if repository.problem:
            yield rb.Finding(str(repository.problem), hint=repository.problem.hint)
        elif repository.fields and not _is_utf8(card_start(card)):
            yield rb.Finding("is not UTF-8, so loaders cannot read its front matter", hint="save it as UTF-8")
        elif repository.fields.get("configs") and card_start(card).startswith(codecs.BOM_UTF8):
            message = "starts with a byte order mark, so datasets does not see the configs in its front matter"
            yield rb.Finding(message, hint="save it as UTF-8 without one")


class UnseenLicence(ReleaseRule):
    """The Hub would not see the card's licence. It only reads `license`, with an id in lower case, at the very top."""

    name = "unseen-license"
    hint = "write license, in lower case, between two lines of exactly --- at the very top"

    def check_card(self, card: rb.InputFile, repository: Repository) -> Findings:
        licences = _listed(repository.fields.get("license"))
        if not (licences or repository.problem) and states_licence(card_text(card)):
            yield rb.Finding("the Hub would not see the licence in its front matter")
        for licence in licences:
            if not LICENCE_ID.fullmatch(licence):
                message = f"the Hub would not know the license {licence!r} in its front matter"
                yield rb.Finding(message, hint="write an id in lower case, such as apache-2.0, or other")


class BaseModel(ReleaseRule):
    """`base_model` in the front matter is not the id of a repository. Often it is a path on the training machine."""

    name = "base-model"
    severity = "warning"
    hint = "write its id on the Hub, such as owner/name, or leave it out"

    def check_card(self, card: rb.InputFile, repository: Repository) -> Findings:
        if not all(map(REPOSITORY_ID.fullmatch, _listed(repository.fields.get("base_model")))):
            yield rb.Finding("base_model in its front matter is not the id of a repository")


class ModelIndex(ReleaseRule):
    """The Hub's library cannot parse the card's `model-index`, so `ModelCard.load` raises an error."""

    name = "model-index"
    since = "0.3"
    hint = "give each result a task with a type, a dataset with a type and a name, and metrics with type and value"

    def check_card(self, card: rb.InputFile, repository: Repository) -> Findings:
        if problem := model_index_problem(repository.fields.get("model-index")):
            yield rb.Finding(f"in its front matter, {problem}")


class Placeholders(ReleaseRule):
    """The card is a form that was not filled in: it still says `[More Information Needed]` or `{{ name }}`.

    Front matter, code and comments do not count.
    """

    name = "card-placeholders"
    severity = "warning"
    since = "0.3"
    hint = "fill them in, or delete those sections"

    def check_card(self, card: rb.InputFile, repository: Repository) -> Findings:
        if found := _PLACEHOLDER.findall(_NOT_PROSE.sub("\n", re.sub("\r\n?", "\n", card_text(card)))):
            yield rb.Finding(f"has {counted(len(found), 'unfilled placeholder')}, such as {found[0]}")


class NoChatTemplate(ReleaseRule):
    """The card offers a chat model, but the tokenizer beside it has no chat template.

    The card offers one if it has the tag `conversational`, or shows `apply_chat_template`. That call would fail.
    """

    name = "no-chat-template"
    severity = "warning"
    since = "0.3"
    hint = "release the chat_template.jinja that the model was trained with"

    def check(self, release: Audit) -> Findings:
        for repository in release.repositories:
            card, files, fields = repository.card, repository.files, repository.fields
            # Mistral's tekken.json has its own chat format.
            if not card or files.keys().isdisjoint((TOKENIZER_CONFIG, "tokenizer.json")) or "tekken.json" in files:
                continue
            items = [{"file": file, "path": path} for path, file in files.items() if _MAY_HOLD_TEMPLATE.fullmatch(path)]
            if any(learn(release.ctx, has_chat_template, items)):
                continue
            tags = _listed(fields.get("tags")) + _listed(fields.get("pipeline_tag"))
            if "conversational" in tags or "apply_chat_template" in card_text(card):
                yield from release.checked([rb.Finding("offers a chat model, but there is no chat template", card)])


def has_chat_template(task: rb.Task, item: Item) -> bool:
    try:
        return any(each.text for each in find_chat_templates([item["path"]], lambda _: task.read(item["file"])))
    except FormatError:
        return False


def _listed(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item]


def _is_utf8(start: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) < MAX_SIZE)
    except UnicodeDecodeError:
        return False
    return True
