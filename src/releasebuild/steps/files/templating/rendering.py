"""The work of `template`: gather the names that a template sees, and render it."""

import copy
import json
import math
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jinja2
import tomli
from jinja2.meta import find_undeclared_variables

import releasebuild.api as rb
from releasebuild.api.errors import Message, ReleaseError
from releasebuild.api.wording import suggest
from releasebuild.conventions.weight_files import SAFETENSORS, parse_name
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.yaml_document import parse_yaml
from releasebuild.steps.files.template import KNOWN_SUFFIXES, LANGUAGES
from releasebuild.steps.files.templating.environment import Missing, environment_for

_PARSERS: dict[str, Callable[[str], Any]] = {"JSON": json.loads, "TOML": tomli.loads, "YAML": parse_yaml}
_FRAME = "<template>"
"""What Jinja gives as the file of a template that it got as a string."""


def render(ctx: rb.Context) -> None:
    file: rb.InputFile = ctx.options["template"]
    with rb.blame(file, FormatError):
        source = decode_text(file.path.read_bytes())
    environment = environment_for(ctx.output.destination.suffix)
    with _blamed(file):
        template = environment.from_string(source)
    names = _names(ctx, find_undeclared_variables(environment.parse(source)))
    with ctx.output.open() as writer:
        for piece in _pieces(file, template, names):
            ctx.progress()
            writer.write(piece.encode("utf-8", "backslashreplace"))


def _pieces(file: rb.InputFile, template: jinja2.Template, names: dict[str, object]) -> Iterator[str]:
    with _blamed(file, names):
        yield from template.generate(names)


@contextmanager
def _blamed(file: rb.InputFile, names: Iterable[str] = ()) -> Iterator[None]:
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        raise ReleaseError(Message(str(error.message), file.spelled, error.lineno)) from None
    except Exception as error:  # a template is a program, and can divide by zero
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == _FRAME]
        name, undefined, _ = str(error).partition(" is undefined")
        hint = suggest(name.strip("'"), names, "the template sees") if undefined else None
        raise ReleaseError(Message(str(error), file.spelled, lines[-1] if lines else None, hint)) from None


def _names(ctx: rb.Context, used: Collection[str]) -> dict[str, Any]:
    """`used` are the names that the template mentions: the weights are opened only for one that asks."""
    values = copy.deepcopy(ctx.options["values"])  # a template can append to a list
    data = {name: _read_data(file) for name, file in ctx.options["data"].items()}
    files = [{"name": file.name, "size": file.size, "sha256": ctx.digest(file)} for file in ctx.inputs]
    names = {"values": values, "data": data, **values, **data, "files": files}
    if "checkpoints" in used and "checkpoints" not in names:
        names["checkpoints"] = _checkpoints(ctx)
    return names


def _read_data(file: rb.InputFile) -> Any:
    if not (language := LANGUAGES.get(file.path.suffix.lower())):
        raise rb.StepError("cannot be read as data", file=file, hint=KNOWN_SUFFIXES)
    with rb.blame(file, FormatError):
        try:
            document = _PARSERS[language](decode_text(file.path.read_bytes()))
        except FormatError:
            raise
        except (ValueError, RecursionError) as error:
            raise FormatError(f"is not valid {language}: {error}") from None
    return _printable(document, file)


def _printable(document: Any, file: rb.InputFile) -> Any:
    """A score that is NaN becomes undefined, since any sum or format would pass it on and the card would say `nan`."""
    top = [document]
    unvisited: list[Any] = [top]
    seen = set()  # YAML's aliases can repeat a table, or lead back to it
    while unvisited:
        holder = unvisited.pop()
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(value, float) and math.isnan(value):
                holder[key] = Missing(f"{key if isinstance(holder, dict) else 'a value'} is NaN in {file.spelled}")
            elif isinstance(value, set):  # YAML's `!!set`, whose order would differ between runs
                holder[key] = sorted(value, key=repr)
            elif isinstance(value, dict | list) and id(value) not in seen:
                seen.add(id(value))
                unvisited.append(value)
    return top[0]


def _checkpoints(ctx: rb.Context) -> Any:
    """The lock keeps them, so that a card can be fixed without the weights."""
    weights = {file.name: file for file in ctx.inputs if (name := parse_name(file.name)) and name.suffix == SAFETENSORS}
    return ctx.learn("checkpoints", [weights], lambda items: map(_describe_checkpoints, items))[0]


def _describe_checkpoints(weights: Mapping[str, rb.InputFile]) -> list[dict[str, Any]]:
    from releasebuild.checkpoints.discovery import find_safetensors
    from releasebuild.checkpoints.reading import read_weights

    described = []
    for source in find_safetensors(weights):
        source.require_whole()
        files = list(source.files.values())
        elements: Counter[str] = Counter()
        with rb.blame(source.file, FormatError):
            for tensor in read_weights(files).values():
                elements[tensor.dtype] += math.prod(tensor.shape)
        described.append(
            {
                "name": source.name,
                "parameters": elements.total(),
                "dtypes": [dtype for dtype, _ in elements.most_common()],
                "size": sum(file.size for file in files),
            }
        )
    return described
