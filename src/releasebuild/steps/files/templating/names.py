"""The names that a template sees."""

import copy
import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import tomli

import releasebuild.api as rb
from releasebuild.conventions.weight_files import SAFETENSORS, parse_name
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.yaml_document import parse_yaml
from releasebuild.steps.files.templating.environment import Missing
from releasebuild.steps.files.templating.languages import KNOWN_SUFFIXES, LANGUAGES

_PARSERS: dict[str, Callable[[str], Any]] = {"JSON": json.loads, "TOML": tomli.loads, "YAML": parse_yaml}


def names_for(ctx: rb.Context, used: Collection[str]) -> dict[str, Any]:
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
