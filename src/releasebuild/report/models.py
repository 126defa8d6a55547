"""What the page says of a model. Only headers and small files are read."""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from releasebuild.checkpoints.reading import find_checkpoints
from releasebuild.conventions.chat_templates import Chat, find_chat_templates, render_chats
from releasebuild.conventions.model_config import parse_config
from releasebuild.conventions.model_files import TOKENIZER_CONFIG
from releasebuild.conventions.scores import holds_scores, values_of
from releasebuild.conventions.tokenizers import special_tokens
from releasebuild.conventions.weight_files import parse_name
from releasebuild.data.records import as_text
from releasebuild.diff.contents import AbsentError, Contents
from releasebuild.diff.models import open_quietly
from releasebuild.diff.values import states_values
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.gguf import read_gguf
from releasebuild.report.gaps import Gaps

_EXAMPLE = [
    {"role": "user", "content": "What is the capital of France?"},
    {"role": "assistant", "content": "Paris."},
    {"role": "user", "content": "And of Italy?"},
]


class ModelSummary(NamedTuple):
    name: str
    tensors: int
    by_dtype: Mapping[str, int]
    by_module: Mapping[str, int]
    """Both count parameters, the most first."""
    chat: str | None


def is_weights(name: str) -> bool:
    return name.lower().endswith(".gguf") or parse_name(name) is not None


def summarise_models(folder: Contents, gaps: Gaps) -> Iterator[ModelSummary]:
    by_parent = defaultdict(list)
    for name in filter(is_weights, folder.files):
        by_parent[posixpath.dirname(name)].append(name)
    for parent, names in by_parent.items():
        title, chat = posixpath.normpath(posixpath.join(folder.label, parent)), None
        with gaps.noting(f"The chat template of {title}"):
            chat = _chat(folder, parent)
        with gaps.noting(f"The weights in {title}"):
            files = [folder.input(name) for name in names]
            ggufs: defaultdict[str, dict[str, Any]] = defaultdict(dict)
            for file in (file for file in files if file.name.lower().endswith(".gguf")):
                with file.open() as stream:
                    ggufs[re.sub(r"-\d{5}-of-\d{5}", "", file.name)] |= read_gguf(stream).tensors
            yield from (_summary(f"{folder.label}/{name}", tensors, None) for name, tensors in ggufs.items())
            found = find_checkpoints([file for file in files if parse_name(file.name)])
            for source_format, source in found:
                name = f"{title}/{source.name}" if len(found) > 1 else title
                yield _summary(name, open_quietly(source_format, source, None), chat)


def scores_in(folder: Contents) -> Iterator[tuple[str, str, str]]:
    """Each with its file. A card that repeats a file's score adds nothing."""
    seen = set()
    names = (name for name, file in folder.files.items() if holds_scores(name) and states_values(name, file.size))
    for name in sorted(names, key=lambda name: not name.endswith(".json")):
        with suppress(FormatError, AbsentError):
            for key, value in values_of(name, folder.read(name)).items():
                if type(value) in (int, float) and (name.endswith(".json") or value not in seen):
                    seen.add(value)
                    yield as_text(key, 100), posixpath.normpath(f"{folder.label}/{name}"), f"{value:,.6g}"


def _summary(name: str, tensors: Mapping[str, Any], chat: str | None) -> ModelSummary:
    dtypes, modules = Counter[str](), Counter[str]()
    for key, tensor in tensors.items():
        dtypes[tensor.dtype] += (count := math.prod(tensor.shape))
        # `model.layers.3.mlp.up.weight` belongs to `model.layers.*.mlp`.
        in_layer = re.match(r"((?:.*?\.)??)\d+(\.[^.]+)(?=\.)", key)
        modules[as_text(f"{in_layer[1]}*{in_layer[2]}" if in_layer else key.rpartition(".")[0] or key, 80)] += count
    return ModelSummary(name, len(tensors), dict(dtypes.most_common()), dict(modules.most_common()), chat)


def _chat(folder: Contents, parent: str) -> str | None:
    start = f"{parent}/" if parent else ""
    names = {name.removeprefix(start) for name in folder.files if name.startswith(start)}
    if not (templates := find_chat_templates(names, lambda name: folder.read(start + name))):
        return None
    configs = (TOKENIZER_CONFIG, "special_tokens_map.json")
    tokens = special_tokens(*(parse_config(folder.read(start + name)) if name in names else {} for name in configs))
    [rendered] = render_chats(templates[0].text, [Chat(_EXAMPLE, add_generation_prompt=True)], tokens)
    if rendered.error:
        raise FormatError(rendered.error)
    return as_text(rendered.text, 3000)
