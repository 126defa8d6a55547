"""The inputs as loaders see them: folders, each with its configs and checkpoints."""

from __future__ import annotations

import codecs
import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.checks.model.rules import UNREADABLE_CONFIG, Unchecked
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.weights.tensors.tensor import Tensor

CONFIG = "config.json"
MAX_CONFIG_SIZE = 100_000_000

_OBJECTS = {
    *(CONFIG, "generation_config.json", "adapter_config.json", "model_index.json", "scheduler_config.json"),
    *("tokenizer_config.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json", "chat_template.json"),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
}
_PARSED = {*_OBJECTS, "modules.json", "vocab.json"}
"""The JSON files that loaders open."""


class Weights(NamedTuple):
    """A checkpoint that is whole."""

    source: Source
    tensors: Mapping[str, Tensor]

    @property
    def file(self) -> str:
        return self.source.file.spelled


@dataclass(frozen=True)
class Folder:
    path: str
    inputs: Files
    """All the step's inputs, since a config may name files in other folders."""
    names: Sequence[str]
    """Of the inputs that lie directly in it."""
    checkpoints: Sequence[Weights]
    documents: dict[str, Any] = field(default_factory=dict)
    """Its JSON files that could be parsed."""

    def file(self, name: str) -> str:
        return self.inputs[posixpath.join(self.path, name)].spelled

    def table(self, name: str) -> Mapping[str, Any]:
        """A JSON file's object, or an empty one."""
        return as_table(self.documents.get(name))

    def below(self, name: str = "") -> list[str]:
        """The paths, from this subfolder, of the inputs in it at any depth."""
        top = posixpath.normpath(posixpath.join(self.path, name)).rstrip("/") + "/"
        return [path.removeprefix(top) for path in self.inputs if top == "./" or path.startswith(top)]

    @property
    def models(self) -> list[Weights]:
        """The checkpoints that `config.json` describes: one for each variant."""
        if named := self.table(CONFIG).get("transformers_weights"):
            return [weights for weights in self.checkpoints if posixpath.basename(weights.source.name) == named]
        stems = ("model", "diffusion_pytorch_model")
        return [weights for weights in self.checkpoints if weights.source.title.stem in stems]

    @property
    def is_quantised(self) -> bool:
        config = self.table(CONFIG)
        return any(config.get(key) for key in ("quantization_config", "compression_config", "quantization"))


def as_table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> Sequence[Any]:
    return value if isinstance(value, list) else []


def find_folders(inputs: Files, checkpoints: Sequence[Weights]) -> Iterator[Folder]:
    """The folders that hold a config or a checkpoint, with no document parsed yet."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    for path, name in map(posixpath.split, inputs):
        names[path].append(name)
    for path in sorted(names):
        held = [weights for weights in checkpoints if weights.source.title.folder == path]
        if held or _PARSED.intersection(names[path]):
            yield Folder(path, inputs, names[path], held)


def parse_documents(folder: Folder) -> Iterator[Finding | Unchecked]:
    wanted = _PARSED.intersection(folder.names)
    if "tokenizer.json" in wanted or "tokenizer_config.json" not in wanted:
        wanted.discard("vocab.json")
    for name in sorted(wanted):
        file = folder.inputs[posixpath.join(folder.path, name)]
        if file.size > MAX_CONFIG_SIZE:
            yield Unchecked(f"its content, as it is larger than {rb.format_size(MAX_CONFIG_SIZE)}", file.spelled)
            continue
        try:
            folder.documents[name] = parse_like_a_loader(file, is_object=name in _OBJECTS)
        except FormatError as error:
            yield UNREADABLE_CONFIG(str(error), file.spelled, error.hint)


def parse_like_a_loader(file: rb.InputFile, *, is_object: bool = True) -> Any:
    """Loaders take NaN and repeated keys, and nothing but plain UTF-8."""
    data = file.path.read_bytes()
    reject_placeholder_file(data[:HEAD_SIZE])
    hint = "save it as UTF-8 without a byte order mark"
    if data.startswith(codecs.BOM_UTF8):
        raise FormatError("starts with a byte order mark, which loaders cannot parse", hint)
    if (encoding := json.detect_encoding(data)) != "utf-8":
        raise FormatError(f"is {encoding.upper()} text, which loaders cannot parse", hint)
    try:
        document = json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"is not JSON that loaders can parse: {error}") from None
    if is_object and not isinstance(document, dict):
        raise FormatError("is not a JSON object")
    return document
