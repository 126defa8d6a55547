"""A program that renders a chat template as transformers does. It reads a request and writes its answer as JSON.

Jinja's sandbox keeps a template from files and code, but not from endless loops or huge strings. So this runs as a
process of its own, with limits. It imports nothing from releasebuild, to start quickly.
"""

import datetime
import json
import resource
import sys
from contextlib import suppress
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012 (as the base class declares it)

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def answer(source: str, chats: list[dict[str, Any]], most: int) -> dict[str, Any]:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    # The date is fixed, so that every run gives the same text.
    sandbox.globals.update(raise_exception=_refuse, strftime_now=datetime.datetime(2025, 1, 1).strftime)
    try:
        template = sandbox.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        return {"syntax": f"line {error.lineno}: {error.message}"}
    except (SyntaxError, RecursionError) as error:
        return {"syntax": str(error)}
    results = []
    for variables in chats:
        try:
            text = template.render(variables)
            results.append([text, None] if len(text) <= most else ["", f"it writes more than {most:,} characters"])
        except Exception as error:  # a template can raise anything
            results.append(["", str(error)[:300] or type(error).__name__])
    return {"results": results}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    for limit, value in (resource.RLIMIT_CPU, request.pop("seconds")), (resource.RLIMIT_AS, request.pop("memory")):
        with suppress(ValueError):  # a lower limit is set already, or macOS has none for memory
            resource.setrlimit(limit, (value, value))
    json.dump(answer(**request), sys.stdout)
