"""Compare a model's tensors with its `config.json`.

Which key decides which tensor is never guessed. `layouts.json` has it for each architecture of transformers, as
`tests/peers/learn_layouts.py` observes it in the library.
"""

from __future__ import annotations

import functools
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from releasebuild.api.wording import listing
from releasebuild.formats.findings import Finding
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.steps.model.checks import rules
from releasebuild.steps.model.checks.folder import CONFIG, Folder, Weights, as_table
from releasebuild.steps.model.checks.tensors import PLAIN_FLOATS, WRAPPERS, layers_of

LAYOUTS = Path(__file__).with_name("layouts.json")

_PAIRS = ("encoder-decoder", "speech-encoder-decoder", "vision-encoder-decoder")
"""Each of these holds two models of any type, under `encoder` and `decoder`."""
_DROPPED_PREFIX = re.compile(r"(model\.)?(\w+_(model|encoder)|thinker|visual|new|mtp|ultrabert)\.(model\.)?")
"""transformers takes these off the names of some architectures, so they are no sign of a wrapper."""


class Layout(NamedTuple):
    """Keys are paths into the config, with dots. A tensor has a name in the library and may have another in files."""

    prefixes: Sequence[str]
    """What may stand before each of the names."""
    sizes: Sequence[tuple[str, str, int, int]]
    """A key, a tensor, the axis whose length the key states, and what the architecture adds to that."""
    layers: Sequence[tuple[str, str]]
    """A key, and the list of modules whose length it states."""
    heads: Sequence[tuple[str, str]]
    """How the name of a class that generates text ends, and the module of its output matrix."""
    is_tied: bool
    """Whether the output matrix is the embedding, where the config does not say."""


@functools.cache
def _layouts() -> dict[str, Layout]:
    rows = json.loads(LAYOUTS.read_bytes())
    return {model_type: Layout(*row) for model_types, *row in rows for model_type in model_types.split()}


def layout_of(config: Mapping[str, Any]) -> Layout | None:
    """None also for a model with code of its own, unless that is an earlier copy of the library's class."""
    model_type = str(config.get("model_type"))
    classes = [
        str(target).rpartition(".")[2].lower()
        for loader, target in as_table(config.get("auto_map")).items()
        if loader.startswith("AutoModel")
    ]
    ours = re.escape(re.sub("[-_]", "", model_type))
    return _layouts().get(model_type) if all(re.match(f"{ours}(for|model)", name) for name in classes) else None


@dataclass(frozen=True)
class Model:
    """A config of a known architecture, and the tensors that it describes."""

    config: Mapping[str, Any]
    layout: Layout
    tensors: Mapping[str, Tensor]
    is_quantised: bool = False
    within: str = ""
    """What stands before the names and the keys, in a model that is part of another."""

    @functools.cached_property
    def stacks(self) -> Mapping[str, set[int]]:
        numbers: defaultdict[str, set[int]] = defaultdict(set)
        for name in self.tensors:
            for stack, number in layers_of(name):
                numbers[stack].add(number)
        return numbers

    @functools.cached_property
    def wrapper(self) -> str:
        """What all names start with and the layout does not expect, if they are the layout's names without it."""
        shared = posixpath.commonprefix(list(self.tensors))
        starts = ("", *(shared[: dot.end()] for dot in re.finditer(r"\.", shared)))
        return next(filter(self._prefixes_after, starts), "")

    @functools.cached_property
    def prefixes(self) -> list[str]:
        """What stands before the layout's names here. Empty if none of them is found."""
        return self._prefixes_after(self.wrapper)

    def _prefixes_after(self, start: str) -> list[str]:
        # A head proves nothing, as it lies outside the prefix of its own model.
        names = [name for _, name, *_ in self.layout.sizes if "head" not in name]
        return [
            prefix
            for prefix in (start + self.within + known for known in ("", *self.layout.prefixes))
            if any(prefix + name in self.tensors for name in names)
            or any(prefix + stack in self.stacks for _, stack in self.layout.layers)
        ]

    def stated(self, key: str) -> int | None:
        value: Any = self.config
        for part in key.split("."):
            value = (
                dict(enumerate(value)).get(int(part))
                if isinstance(value, list) and part.isdigit()
                else as_table(value).get(part)
            )
        return value if type(value) is int else None

    def sized(self) -> Iterator[tuple[str, str, int, int]]:
        """The layout's sizes, for the tensors that are here and are not packed."""
        for key, suffix, axis, added in self.layout.sizes:
            for name in dict.fromkeys(prefix + suffix for prefix in (*self.prefixes, self.wrapper + self.within)):
                # bitsandbytes can store a packed matrix as one column of floats.
                tensor = self.tensors.get(name)
                if tensor and tensor.dtype in PLAIN_FLOATS and not (self.is_quantised and tensor.shape[1:] == (1,)):
                    yield key, name, axis, added

    @property
    def embedding_rows(self) -> int:
        """Of the largest embedding of tokens, or 0."""
        shapes = [
            self.tensors[name].shape
            for key, name, axis, _ in self.sized()
            if key.endswith("vocab_size") and axis == 0 and "head" not in name
        ]
        return max((shape[0] for shape in shapes if len(shape) == 2), default=0)


def models_in(folder: Folder, weights: Weights) -> list[Model]:
    """The parts of a checkpoint whose architecture is known."""
    config = folder.table(CONFIG)
    parts = {"": config}
    if config.get("model_type") in _PAIRS and "auto_map" not in config:
        parts = {f"{key}.": as_table(config.get(key)) for key in ("encoder", "decoder")}
    return [
        Model(part, layout, weights.tensors, folder.is_quantised, within)
        for within, part in parts.items()
        if (layout := layout_of(part))
    ]


def compare_with_config(folder: Folder, weights: Weights) -> Iterator[Finding | rules.Unchecked]:
    if not (models := models_in(folder, weights)):
        config = folder.table(CONFIG)
        name = config.get("model_type") or config.get("_class_name") or "this model"
        reason = "has code of its own" if "auto_map" in config else "is not an architecture that model-check knows"
        yield rules.Unchecked(f"its tensors against {CONFIG}, as {name!s:.60} {reason}", weights.file)
    for model in models:
        # sentence-transformers loads the model without its head, whichever class the config names.
        for found in contradictions(model, needs_head="modules.json" not in folder.names):
            yield found._replace(file=weights.file)


def contradictions(model: Model, *, needs_head: bool = True) -> Iterator[Finding | rules.Unchecked]:
    yield from _names(model)
    if model.prefixes:
        yield from _shapes(model)
        yield from _layers(model)
        if needs_head:
            yield from _head(model)


def _names(model: Model) -> Iterator[Finding | rules.Unchecked]:
    model_type = model.config["model_type"]
    if any(wrapper in name for name in model.tensors for wrapper in WRAPPERS):
        return  # which is a finding already
    if not model.prefixes:
        stacks = [stack for key, stack in model.layout.layers if model.stated(key)]
        is_nested = any(f".{held}".endswith(f".{stack}") for held in model.stacks for stack in stacks)
        if stacks and not is_nested and not model.within and "transformers_version" in model.config:
            yield rules.FOREIGN_NAMES(f"has none of the names that {model_type} has, such as {stacks[0]}.0")
        else:
            yield rules.Unchecked(f"its tensors against {CONFIG}, as their names are not those of {model_type}", "")
    elif model.wrapper and not _DROPPED_PREFIX.fullmatch(model.wrapper):
        yield rules.WRAPPER_NAMES(f"every name starts with {model.wrapper!r}, so a loader would find no weight")


def _shapes(model: Model) -> Iterator[Finding]:
    for key, name, axis, added in model.sized():
        shape, stated = model.tensors[name].shape, model.stated(key)
        if stated is not None and shape[axis : axis + 1] != (stated + added,):
            yield rules.SHAPE_MISMATCH(
                f"{name} has the shape {list(shape)}, but {CONFIG} states that {model.within}{key} is {stated}"
            )


def _layers(model: Model) -> Iterator[Finding | rules.Unchecked]:
    """More layers than stated are no fault: some models keep one for speculative decoding."""
    held: dict[str, list[str]] = {key: [] for key, _ in model.layout.layers}
    for key, stack in model.layout.layers:
        held[key] += (prefix + stack for prefix in model.prefixes if prefix + stack in model.stacks)
    for key, stacks in held.items():
        if not (stated := model.stated(key)):
            continue
        if not stacks:
            yield rules.Unchecked(f"{model.within}{key}, as no such layers were found", "")
        for stack in stacks:
            numbers = model.stacks[stack]
            if lacking := stated - sum(number < stated for number in numbers):
                first = islice((f"{stack}.{number}" for number in range(stated) if number not in numbers), 3)
                yield rules.MISSING_LAYERS(
                    f"lacks {listing(first, total=lacking)}: {CONFIG} states that {model.within}{key} is {stated}"
                )


def _head(model: Model) -> Iterator[Finding]:
    config, classes = model.config, model.config.get("architectures")
    # Older configs have other words for it, and a multimodal one may say it of its language model.
    ties = [
        value
        for part in (config, as_table(config.get("text_config")))
        for key, value in part.items()
        if re.fullmatch(r"tie_\w*embed\w*", key)
    ]
    if any(ties) or config.get("tie_word_embeddings", model.layout.is_tied) is not False:
        return
    name = str(classes[0]) if isinstance(classes, list) and classes and not model.within else ""
    heads = [head for ending, head in model.layout.heads if name.endswith(ending)]
    if heads and not any(f".{head}." in f".{held}" for held in model.tensors for head in heads):
        yield rules.MISSING_HEAD(f"has no {heads[0]}, and {CONFIG} does not tie it to the embedding")
