"""Jinja's sandbox, set up so that a value stays text in the kind of file that is written."""

import datetime
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

from jinja2 import FunctionLoader, StrictUndefined, TemplateRuntimeError, Undefined
from jinja2.sandbox import SandboxedEnvironment
from markupsafe import Markup, escape

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.formats.text import markdown

# What YAML refuses, or takes for a line break, though JSON allows it in a string.
_NOT_FOR_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_STRING_OR_BARE_EXPONENT = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\d.])(\d+)(e[-+]\d+)')
_BLOCK_START = re.compile(r"^(\d{1,9}(?=[.)](?: |$))|(?=[-+](?: |$)|[-= ]+$))")
_TAG_START = re.compile(r"<(?=[A-Za-z/!?])")


class Missing(StrictUndefined):
    """An undefined name. For a key that a table lacks, it says which ones the table has."""

    __slots__ = ()
    __repr__ = StrictUndefined.__str__  # in a list, it would be printed as "Undefined"
    __abs__ = __format__ = __round__ = StrictUndefined._fail_with_undefined_error

    @property
    def _undefined_message(self) -> str:
        table, key = self._undefined_obj, self._undefined_name
        if isinstance(table, dict) and table and not self._undefined_hint:
            return f"the key {key!r} is not defined: the table has {listing(map(str, table))}"
        return super()._undefined_message


def _escape_tags(value: object) -> Markup:
    """Quotes and ampersands are harmless in Markdown, and their entities would show in a block of code."""
    return value if isinstance(value, Markup) else Markup(_TAG_START.sub("&lt;", str(value)))


_ESCAPES: dict[str, Callable[[object], str]] = {
    **dict.fromkeys((".html", ".htm", ".xhtml", ".xml", ".svg"), escape),
    **dict.fromkeys((".md", ".markdown"), _escape_tags),
}


def environment_for(suffix: str) -> SandboxedEnvironment:
    """For an output whose name ends like this."""
    escaping = _ESCAPES.get(suffix.lower())
    environment = SandboxedEnvironment(
        autoescape=escaping is not None,
        finalize=partial(_printed, escaping or str),
        keep_trailing_newline=True,
        loader=FunctionLoader(_refuse_template),
        undefined=Missing,
    )
    environment.filters |= {"size": _size, "markdown": _markdown}
    environment.policies |= {"json.dumps_function": _json_and_yaml, "json.dumps_kwargs": {}}
    # The same inputs must give the same bytes.
    del environment.filters["random"], environment.globals["lipsum"]
    return environment


def _printed(escaping: Callable[[object], str], value: object) -> str:
    """Python would print a method or an iterator as its address."""
    if isinstance(value, Iterator):
        raise TemplateRuntimeError("a sequence cannot be printed: add | join or | list")
    if callable(value) and not isinstance(value, Undefined):
        name = getattr(value, "__name__", "name")
        raise TemplateRuntimeError(f'a function cannot be printed: call it, or write ["{name}"] for a key of that name')
    return escaping(value)


def _size(value: object) -> str:
    if not isinstance(value, int | float):
        raise TemplateRuntimeError(f"size needs a number of bytes, not {_printed(str, value)!r}")
    return rb.format_size(value)


def _markdown(value: object) -> Markup:
    """The value may start a line, where `1.` or `-` would make it a list."""
    return Markup(_BLOCK_START.sub(r"\1\\", markdown.escape(_printed(str, value))))


def _refuse_template(name: str) -> NoReturn:
    raise TemplateRuntimeError(f"a template cannot read {name}, since no change to it would be noticed")


def _json_and_yaml(value: object, **layout: Any) -> str:
    """JSON that means the same to a YAML 1.1 reader, to which `1e-05` is text and an escaped emoji is two halves."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_as_text, **layout)
    text = _STRING_OR_BARE_EXPONENT.sub(lambda match: f"{match[1]}.0{match[2]}" if match[1] else match[0], text)
    return _NOT_FOR_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _as_text(value: object) -> str:
    if isinstance(value, datetime.date | datetime.time | Undefined):
        return str(value)  # which raises the error of an undefined name
    raise TemplateRuntimeError(f"tojson cannot write a {type(value).__name__}: if it is a sequence, add | list")
