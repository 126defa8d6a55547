"""Jinja's sandbox, set up so that a value stays text in the kind of file that is written."""

import datetime
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial, wraps
from itertools import chain
from typing import Any, NoReturn

from jinja2 import FunctionLoader, StrictUndefined, TemplateRuntimeError, Undefined
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Cycler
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


class _Items(chain[Any]):
    """An iterator, which Python would print as its address."""

    def __repr__(self) -> str:
        raise TemplateRuntimeError("a sequence cannot be printed: add | join or | list")


class _Function(partial[Any]):
    def __repr__(self) -> str:
        name = getattr(self.func, "__name__", "name")
        raise TemplateRuntimeError(f'a function cannot be printed: call it, or write ["{name}"] for a key of that name')


class _Cycler(Cycler):
    def __repr__(self) -> str:
        raise TemplateRuntimeError("a cycler cannot be printed: add .next() or .current")


def _without_address(value: Any) -> Any:
    """The same value, except that turning it into text fails where the text would differ between runs."""
    if isinstance(value, Iterator):
        return _Items(value)
    return _Function(value) if callable(value) and not isinstance(value, Undefined | _Function) else value


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function)(lambda *args, **named: _without_address(function(*args, **named)))


class _Sandbox(SandboxedEnvironment):
    """Gives the same text on every run: nothing shows its address, and nothing is in the order of its hash."""

    intercepted_binops = frozenset("-")
    getattr = _guarded(SandboxedEnvironment.getattr)
    getitem = _guarded(SandboxedEnvironment.getitem)
    call = _guarded(SandboxedEnvironment.call)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        """`table.keys() - names` would be a set."""
        left = list(left) if isinstance(left, _Items) else left
        result = left - right
        if isinstance(result, set) and isinstance(left, Iterable):
            return dict.fromkeys(item for item in left if item in result).keys()
        return result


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
    environment = _Sandbox(
        autoescape=escaping is not None,
        finalize=partial(_printed, escaping or str),
        keep_trailing_newline=True,
        loader=FunctionLoader(_refuse_template),
        undefined=Missing,
    )
    environment.filters |= {"size": _size, "markdown": _markdown}
    environment.policies |= {"json.dumps_function": _json_and_yaml, "json.dumps_kwargs": {}}
    del environment.filters["random"], environment.globals["lipsum"]
    environment.filters = {name: _guarded(function) for name, function in environment.filters.items()}
    environment.globals |= {"range": _without_address(environment.globals["range"]), "cycler": _Cycler}
    return environment


def _printed(escaping: Callable[[object], str], value: object) -> str:
    return escaping(_without_address(value))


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
    raise TemplateRuntimeError("tojson cannot write this value: if it is a sequence, add | list")
