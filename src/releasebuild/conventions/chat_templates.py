"""Where transformers finds a model's chat templates, and what they make of a conversation."""

import json
import posixpath
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from releasebuild.conventions.model_config import Config, as_list, as_table, parse_config
from releasebuild.conventions.model_files import CHAT_TEMPLATE_FOLDER, TOKENIZER_CONFIG
from releasebuild.formats.errors import FormatError, LimitError

DEFAULT = "default"
MAX_SECONDS = 5
"""Of CPU time, so that a busy machine gives the same result."""
MAX_MEMORY = 1 << 30
MAX_OUTPUT = 1_000_000

_QUESTION, _ANSWER = "Which bird is the fastest", "The peregrine falcon"


class ChatTemplate(NamedTuple):
    name: str
    """`DEFAULT`, or another such as `tool_use`."""
    file: str
    text: str
    """Bytes that are not UTF-8 are lone surrogates here."""


class Chat(NamedTuple):
    messages: Sequence[Mapping[str, Any]]
    add_generation_prompt: bool = False


class Rendered(NamedTuple):
    text: str
    error: str | None
    """Why the template failed on this chat."""


class TemplateTrial(NamedTuple):
    """What a template does with a question and an answer."""

    syntax_error: str | None = None
    failure: str | None = None
    ignores_generation_prompt: bool = False
    turn_ending: str = ""
    """The start of what it writes after the answer."""


def find_chat_templates(names: Collection[str], read: Callable[[str], bytes]) -> list[ChatTemplate]:
    """Those that a loader uses: the tokenizer's, with the default first, then a processor's.

    `names` are the paths below the model's folder, and `read` gives the bytes of one.
    """
    files = {DEFAULT: "chat_template.jinja"} if "chat_template.jinja" in names else {}
    for path in sorted(names):
        if posixpath.dirname(path) == CHAT_TEMPLATE_FOLDER and path.endswith(".jinja"):
            files[posixpath.basename(path).removesuffix(".jinja")] = path
    found = [ChatTemplate(name, path, read(path).decode(errors="surrogateescape")) for name, path in files.items()]
    # Files of their own replace the templates in the tokenizer's config.
    for path in (*(() if files else (TOKENIZER_CONFIG,)), "chat_template.json", "processor_config.json"):
        if path in names:
            with suppress(FormatError):  # a config that cannot be parsed gives a loader no template
                found += _templates_in(parse_config(read(path)), path)
    return sorted(found, key=lambda template: template.name != DEFAULT)


def _templates_in(config: Config, path: str) -> list[ChatTemplate]:
    value = config.get("chat_template")
    listed = {str(each.get("name")): each.get("template") for each in map(as_table, as_list(value))}
    named = listed or as_table(value) or {DEFAULT: value}
    return [ChatTemplate(name, path, text) for name, text in named.items() if text and isinstance(text, str)]


def render_chats(template: str, chats: Sequence[Chat], tokens: Mapping[str, Any]) -> list[Rendered]:
    """Render each chat. `tokens` are the tokenizer's `special_tokens`, such as `eos_token`.

    Raises FormatError if the template does not parse, and LimitError if it takes too much time or memory.
    """
    try:
        template.encode()
    except UnicodeEncodeError:
        raise FormatError("the chat template is not UTF-8", "save it as UTF-8 without a byte order mark") from None
    variables = [{**tokens, "tools": None, "documents": None, **chat._asdict()} for chat in chats]
    limits = {"seconds": MAX_SECONDS, "memory": MAX_MEMORY, "most": MAX_OUTPUT}
    answer = _ask_sandbox(json.dumps({"source": template, "chats": variables, **limits}))
    if "syntax" in answer:
        raise FormatError(f"the chat template does not parse: {answer['syntax']}")
    if "results" not in answer:
        raise LimitError(f"the chat template needs more than {MAX_SECONDS} seconds or {MAX_MEMORY >> 30} GiB of memory")
    return [Rendered(*result) for result in answer["results"]]


def try_template(template: str, tokens: Mapping[str, str], *, render: bool = True) -> TemplateTrial:
    """Without `render`, it is only parsed."""
    chats = []
    for messages in _example_chats() if render else ():
        chats += [Chat(messages), Chat(messages[:-1]), Chat(messages[:-1], add_generation_prompt=True)]
    try:
        rendered = render_chats(template, chats, tokens)
    except LimitError as error:
        return TemplateTrial(failure=str(error))
    except FormatError as error:
        return TemplateTrial(syntax_error=str(error))
    for whole, bare, prompt in zip(rendered[::3], rendered[1::3], rendered[2::3], strict=True):
        if _QUESTION in prompt.text and _QUESTION in whole.text and _ANSWER in whole.text.rpartition(_QUESTION)[2]:
            between, _, ending = whole.text.rpartition(_QUESTION)[2].rpartition(_ANSWER)
            # Some formats need no such prompt: `[/INST]` ends the question and also starts the answer.
            is_never_added = between.strip() not in prompt.text.rpartition(_QUESTION)[2]
            is_always_added = between.strip() not in ("", tokens.get("eos_token")) and between.strip() in ending
            bom = "the chat template starts with a byte order mark, which gets into every prompt"
            failure = bom if prompt.text.startswith("\ufeff") else None
            return TemplateTrial(None, failure, prompt == bare and (is_never_added or is_always_added), ending[:200])
    if error_text := next((each.error for each in rendered[:3] if each.error), None):
        return TemplateTrial(failure=f"the chat template does not render a question and an answer: {error_text}")
    return TemplateTrial(failure="the chat template leaves out the text of a message" if render else None)


def _example_chats() -> list[list[dict[str, Any]]]:
    """A template may need a system message, or content as a list of parts. It passes if one of these renders."""
    texts = {"system": "Be brief", "user": _QUESTION, "assistant": _ANSWER}
    plain: list[dict[str, Any]] = [{"role": role, "content": text} for role, text in texts.items()]
    in_parts = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in texts.items()]
    return [plain[1:], in_parts[1:], plain]


@lru_cache(maxsize=32)  # a series of checkpoints has one template many times
def _ask_sandbox(request: str) -> Config:
    program = [sys.executable, str(Path(__file__).with_name("chat_sandbox.py"))]
    done = subprocess.run(program, input=request, capture_output=True, text=True)
    if done.returncode > 0 and "MemoryError" not in done.stderr:
        raise OSError(f"the sandbox for chat templates failed: {done.stderr.strip()[-300:]}")
    return {} if done.returncode else as_table(json.loads(done.stdout))
