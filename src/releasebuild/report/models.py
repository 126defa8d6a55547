"""What the page says of a model. Only headers and small files are read."""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from releasebuild.api.errors import blame
from releasebuild.api.wording import listing
from releasebuild.checkpoints.reading import find_checkpoints
from releasebuild.conventions.chat_templates import Chat, find_chat_templates, render_chats
from releasebuild.conventions.model_config import parse_config
from releasebuild.conventions.model_files import TOKENIZER_CONFIG
from releasebuild.conventions.scores import holds_scores, is_card, is_score, values_of
from releasebuild.conventions.tokenizers import special_tokens
from releasebuild.conventions.weight_files import OTHER_SUFFIXES, parse_name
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
_PACKED = re.compile(r"\.(qweight|weight_packed|quant_state)\b|_blocks$")
"""Such tensors hold several parameters in each value."""


class ModelSummary(NamedTuple):
    name: str
    tensors: int
    by_dtype: Mapping[str, int]
    by_module: Mapping[str, int]
    """Both count parameters, the most first."""
    is_packed: bool
    chat: str | None


def summarise_models(folder: Contents, gaps: Gaps) -> Iterator[ModelSummary]:
    by_parent: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name in folder.files:
        if parsed := parse_name(name):
            by_parent[parsed.naming.folder][name] = parsed.suffix
    for parent, suffixes in by_parent.items():
        title, chat = posixpath.normpath(posixpath.join(folder.label, parent)), None
        ggufs = [name for name, suffix in suffixes.items() if suffix == "gguf"]
        checkpoints = [name for name, suffix in suffixes.items() if suffix not in OTHER_SUFFIXES]
        if not (ggufs or checkpoints):
            gaps.append(f"The weights in {title}: the report cannot read {listing(list(suffixes))}.")
        with gaps.noting(f"The chat template of {title}"):
            chat = _chat(folder, parent)
        with gaps.noting(f"The weights in {title}"):
            yield from _gguf_models(folder, ggufs, gaps)
            found = find_checkpoints(list(map(folder.input, checkpoints))) if checkpoints else []
            for source_format, source in found:
                name = f"{title}/{source.name}" if len(found) > 1 else title
                yield _summary(name, open_quietly(source_format, source, None), chat)


def _gguf_models(folder: Contents, names: Sequence[str], gaps: Gaps) -> Iterator[ModelSummary]:
    parts = defaultdict(list)
    for name in names:
        with blame(name, FormatError), folder.input(name).open() as stream:
            parts[re.sub(r"-\d{5}-of-\d{5}", "", name)].append(read_gguf(stream))
    for name, headers in parts.items():
        title, chat = posixpath.normpath(posixpath.join(folder.label, name)), None
        if isinstance(template := headers[0].metadata.get("tokenizer.chat_template"), str):
            with gaps.noting(f"The chat template of {title}"):  # the reader keeps no vocabulary
                chat = _rendered(template, {"bos_token": "[bos_token]", "eos_token": "[eos_token]"})
        yield _summary(title, {key: tensor for header in headers for key, tensor in header.tensors.items()}, chat)


def scores_in(folder: Contents) -> Iterator[tuple[str, str, str]]:
    """Each with its file. A card that repeats a file's score adds nothing."""
    seen: set[float] = set()
    names = (name for name, file in folder.files.items() if holds_scores(name) and states_values(name, file.size))
    for name in sorted(names, key=is_card):
        with suppress(FormatError, AbsentError):
            for key, value in values_of(name, folder.read(name)).items():
                if type(value) in (int, float) and is_score(key) and not (is_card(name) and value in seen):
                    seen |= set() if is_card(name) else {value, round(value, 4)}
                    text = f"{value:,.6g}" if type(value) is float else as_text(f"{value:,}", 20)
                    yield as_text(key, 100), posixpath.normpath(f"{folder.label}/{name}"), text


def _summary(name: str, tensors: Mapping[str, Any], chat: str | None) -> ModelSummary:
    dtypes, modules = Counter[str](), Counter[str]()
    for key, tensor in tensors.items():
        dtypes[tensor.dtype] += (count := math.prod(tensor.shape))
        # `model.layers.3.mlp.up.weight` belongs to `model.layers.*.mlp`.
        in_layer = re.match(r"((?:.*?\.)??)\d+(\.[^.]+)(?=\.)", key)
        modules[as_text(f"{in_layer[1]}*{in_layer[2]}" if in_layer else key.rpartition(".")[0] or key, 80)] += count
    is_packed = any(map(_PACKED.search, tensors))
    return ModelSummary(name, len(tensors), dict(dtypes.most_common()), dict(modules.most_common()), is_packed, chat)


def _chat(folder: Contents, parent: str) -> str | None:
    start = f"{parent}/" if parent else ""
    names = {name.removeprefix(start) for name in folder.files if name.startswith(start)}
    if not (templates := find_chat_templates(names, lambda name: folder.read(start + name))):
        return None
    configs = (TOKENIZER_CONFIG, "special_tokens_map.json")
    tokens = special_tokens(*(parse_config(folder.read(start + name)) if name in names else {} for name in configs))
    return _rendered(templates[0].text, tokens)


def _rendered(template: str, tokens: Mapping[str, Any]) -> str:
    [rendered] = render_chats(template, [Chat(_EXAMPLE, add_generation_prompt=True)], tokens)
    if rendered.error:
        raise FormatError(rendered.error)
    return as_text(rendered.text, 3000)
