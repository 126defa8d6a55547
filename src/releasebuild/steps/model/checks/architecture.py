"""Compare a model's tensors with its `config.json`."""

from __future__ import annotations

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from releasebuild.api.wording import counted, listing
from releasebuild.formats.findings import Finding
from releasebuild.formats.weights.tensors.tensor import Storage, Tensor
from releasebuild.steps.model.checks import rules
from releasebuild.steps.model.checks.folder import CONFIG, Folder, Weights, as_table
from releasebuild.steps.model.checks.layouts import Layout, after_model_type, layout_of
from releasebuild.steps.model.checks.tensors import PLAIN_FLOATS, WRAPPERS, layers_of

_PAIRS = ("encoder-decoder", "speech-encoder-decoder", "vision-encoder-decoder")
"""Each of these holds two models of any type, under `encoder` and `decoder`."""
_CLASSIFIER = re.compile("for(sequence|token|image|audio|video)classification")


@dataclass(frozen=True)
class Model:
    """A config of a known architecture, and the tensors that it describes."""

    config: Mapping[str, Any]
    layout: Layout
    tensors: Mapping[str, Tensor]
    loaded_as: str = ""
    """The name of its class, if that is known."""
    is_quantised: bool = False
    within: str = ""
    """What stands before the names and the keys, in a model that is part of another."""

    @functools.cached_property
    def stacks(self) -> Mapping[str, set[int]]:
        """The numbers in each list of modules."""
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
    def holder(self) -> str:
        """The module with the layout's names, where training put it beside others, such as a value head."""
        is_usual = self.needs_every_part and after_model_type(self.loaded_as, self.config)
        is_plain = "transformers_version" in self.config and "auto_map" not in self.config and not self.within
        if not is_plain or (self.loaded_as and not is_usual):
            return ""
        starts = dict.fromkeys(f"{name.partition('.')[0]}." for name in self.stacks)
        return next(filter(self._prefixes_after, starts), "")

    @functools.cached_property
    def prefixes(self) -> list[str]:
        """What stands before the layout's names here. Empty if none of them is found."""
        return self._prefixes_after(self.wrapper)

    def _prefixes_after(self, start: str) -> list[str]:
        # A head proves nothing, as it lies outside the prefix of its own model.
        modules = [module for _, module, *_ in self.layout.sizes if "head" not in module]
        return [
            prefix
            for prefix in (start + self.within + known for known in ("", *self.layout.prefixes))
            if any(f"{prefix}{module}.weight" in self.tensors for module in modules)
            or any(prefix + stack in self.stacks for _, stack in self.layout.layers)
        ]

    def stated(self, key: str) -> int | None:
        value: Any = self.config
        # Older configs have the language model's keys at the top.
        for part in (key if "text_config" in value else key.removeprefix("text_config.")).split("."):
            value = {str(at): each for at, each in enumerate(value)} if isinstance(value, list) else as_table(value)
            value = value.get(part)
        return value if type(value) is int else None

    def sized(self) -> Iterator[tuple[str, str, int, int]]:
        """The layout's sizes with their tensors' names, for the tensors that are here and are not packed."""
        for key, module, axis, added in self.layout.sizes:
            for prefix in dict.fromkeys((*self.prefixes, self.wrapper + self.within)):
                tensor = self.tensors.get(name := f"{prefix}{module}.weight")
                # bitsandbytes can store a packed matrix as one column of floats.
                if tensor and tensor.dtype in PLAIN_FLOATS and not (self.is_quantised and tensor.shape[1:] == (1,)):
                    yield key, name, axis, added

    @functools.cached_property
    def layers(self) -> Mapping[str, list[str]]:
        """For each key that states a number of layers, its lists of modules that are here."""
        held: dict[str, list[str]] = {key: [] for key, _ in self.layout.layers if self.stated(key)}
        for key, stack in self.layout.layers:
            if key in held:
                held[key] += (prefix + stack for prefix in self.prefixes if prefix + stack in self.stacks)
        return held

    @property
    def embeddings(self) -> Iterator[tuple[str, str, int]]:
        """The key, the module and the stated rows of each embedding of tokens."""
        for key, module, _, added in self.layout.sizes:
            is_for_tokens = key.endswith("vocab_size") and "type_" not in key and "head" not in module
            if is_for_tokens and (stated := self.stated(key)):
                yield key, module, stated + added

    @property
    def is_untied(self) -> bool:
        # Older configs have other words for it, and a multimodal one may say it of its language model.
        ties = [
            value
            for part in (self.config, as_table(self.config.get("text_config")))
            for key, value in part.items()
            if re.fullmatch(r"tie_\w*embed\w*", key)
        ]
        return not any(ties) and self.config.get("tie_word_embeddings", self.layout.is_tied) is False

    @property
    def needs_every_part(self) -> bool:
        name = self.loaded_as
        is_usual = re.search("For[A-Z]|LMHeadModel$", name) or after_model_type(name, self.config) == "model"
        return bool(is_usual) and not name.endswith(tuple(self.layout.partial))


def models_in(folder: Folder, weights: Weights) -> list[Model]:
    """The parts of a checkpoint whose architecture is known."""
    config = folder.table(CONFIG)
    parts, loaded_as = {"": config}, ""
    if config.get("model_type") in _PAIRS and "auto_map" not in config:
        parts = {f"{key}.": as_table(config.get(key)) for key in ("encoder", "decoder")}
    # sentence-transformers loads the bare encoder, whichever class the config names.
    elif "modules.json" not in folder.names and isinstance(classes := config.get("architectures"), list) and classes:
        loaded_as = str(classes[0])
    return [
        Model(part, layout, weights.tensors, loaded_as, folder.is_quantised, within)
        for within, part in parts.items()
        if (layout := layout_of(part))
    ]


def wrapper_of(names: Iterable[str], config: Mapping[str, Any]) -> str:
    """What stands before all these names, and must go for them to be those of a known architecture."""
    layout = layout_of(config)
    tensors = dict.fromkeys(names, Tensor("F32", (0,), 0, Storage(0, 0)))
    return Model(config, layout, tensors).wrapper if layout else ""


def compare_with_config(folder: Folder, weights: Weights) -> Iterator[Finding | rules.Unchecked]:
    config = folder.table(CONFIG)
    if not (models := models_in(folder, weights)):
        name = config.get("model_type") or config.get("_class_name") or "this model"
        reason = "has code of its own" if "auto_map" in config else "is not an architecture that model-check knows"
        yield rules.Unchecked(f"its tensors against {CONFIG}, as {name!s:.60} {reason}", weights.file)
        if "_diffusers_version" in config and all(name.startswith("module.") for name in weights.tensors):
            yield _wrapped_in("module.")._replace(file=weights.file)
    for model in models:
        yield from (found._replace(file=weights.file) for found in contradictions(model))


def contradictions(model: Model) -> Iterator[Finding | rules.Unchecked]:
    yield from _names(model)
    if model.prefixes:
        for check in (_shapes, _layers, _parts, _embedding, _head, _classifier):
            yield from check(model)


def _wrapped_in(prefix: str) -> Finding:
    return rules.WRAPPER_NAMES(f"every name starts with {prefix!r}, so a loader would find no weight")


def _names(model: Model) -> Iterator[Finding | rules.Unchecked]:
    model_type = model.config["model_type"]
    if any(wrapper in name for name in model.tensors for wrapper in WRAPPERS):
        return  # which is a finding already
    if lora := [name for name in model.tensors if name.endswith(".base_layer.weight")]:
        hint = "call merge_and_unload before saving, or release the adapter alone"
        yield rules.WRAPPER_NAMES(f"has the names of an adapter that was not merged: {listing(lora, 3)}", hint=hint)
    # transformers takes the base model's prefix off a name that has it once too often.
    elif model.wrapper and model.wrapper not in model.layout.prefixes:
        yield _wrapped_in(model.wrapper)
    elif not model.prefixes:
        stacks = [stack for key, stack in model.layout.layers if model.stated(key)]
        is_nested = any(f".{held}".endswith(f".{stack}") for held in model.stacks for stack in stacks)
        if stacks and not is_nested and not model.within and "transformers_version" in model.config:
            yield rules.FOREIGN_NAMES(f"has none of the names that {model_type} has, such as {stacks[0]}.0")
        elif model.holder:
            yield rules.FOREIGN_NAMES(f"has the names of {model_type} only below {model.holder!r}")
        else:
            yield rules.Unchecked(f"its tensors against {CONFIG}, as their names are not those of {model_type}")


def _statement(model: Model, key: str) -> str:
    return f"{CONFIG} states that {model.within}{key} is {model.stated(key)}"


def _shapes(model: Model) -> Iterator[Finding]:
    for key, name, axis, added in model.sized():
        shape, stated = model.tensors[name].shape, model.stated(key)
        if stated is not None and shape[axis : axis + 1] != (stated + added,):
            yield rules.SHAPE_MISMATCH(f"{name} has the shape {list(shape)}, but {_statement(model, key)}")


def _layers(model: Model) -> Iterator[Finding]:
    """More layers than stated are no fault: some models keep one for speculative decoding."""
    for key, stacks in model.layers.items():
        for stack in stacks:
            stated, numbers = model.stated(key) or 0, model.stacks[stack]
            if (lacking := stated - sum(number < stated for number in numbers)) > 0:
                first = islice((f"{stack}.{number}" for number in range(stated) if number not in numbers), 3)
                yield rules.MISSING_LAYERS(f"lacks {listing(first, total=lacking)}: {_statement(model, key)}")


def _parts(model: Model) -> Iterator[Finding | rules.Unchecked]:
    """Layers that are not found may be here under an older name, unless no other list is left that could be theirs."""
    found = tuple(f"{stack}." for stacks in model.layers.values() for stack in stacks)
    lengths = {len(numbers) for stack, numbers in model.stacks.items() if not f"{stack}.".startswith(found)}
    for key in (key for key, stacks in model.layers.items() if not stacks):
        if model.needs_every_part and max(lengths, default=0) < (model.stated(key) or 0):
            stack = next(stack for each, stack in model.layout.layers if each == key)
            yield rules.MISSING_PART(f"has none of the layers in {stack}, but {_statement(model, key)}")
        else:
            yield rules.Unchecked(f"{model.within}{key}, as no such layers were found")


def _embedding(model: Model) -> Iterator[Finding]:
    """Found by its rows, since a tied embedding may be stored under any one of its names."""
    if model.is_quantised or not model.needs_every_part:
        return
    heads = tuple(f"{head}.weight" for _, head in model.layout.heads) if model.is_untied else ()
    rows = {t.shape[0] for name, t in model.tensors.items() if len(t.shape) == 2 and not name.endswith(heads)}
    embeddings = [each for each in model.embeddings if each[0] in ("vocab_size", "text_config.vocab_size")]
    is_named = any(f"{module}." in name for _, module, _ in embeddings for name in model.tensors)
    if embeddings and not is_named and rows.isdisjoint(stated for _, _, stated in embeddings):
        key, module, stated = embeddings[0]
        yield rules.MISSING_EMBEDDING(f"has no embedding of {stated} rows, such as {module}: {_statement(model, key)}")


def _head(model: Model) -> Iterator[Finding]:
    heads = [head for ending, head in model.layout.heads if model.loaded_as.endswith(ending)]
    if heads and model.is_untied and not any(f".{head}." in f".{name}" for name in model.tensors for head in heads):
        yield rules.MISSING_HEAD(f"has no {heads[0]}, and {CONFIG} does not tie it to the embedding")


def _classifier(model: Model) -> Iterator[Finding]:
    """Found by its rows, as it has many names. transformers leaves two labels out of the config that it saves."""
    config = model.config
    is_plain = "transformers_version" in config and "auto_map" not in config and not model.is_quantised
    # ShieldGemma classifies with the output matrix of its language model.
    has_head = _CLASSIFIER.fullmatch(after_model_type(model.loaded_as, config)) and "ShieldGemma" not in model.loaded_as
    if not (is_plain and has_head):
        return
    stated = [len(as_table(config.get("id2label"))), *map(model.stated, ("num_labels", "_num_labels", "num_classes"))]
    labels = [count for count in stated if count] or [2]
    matrices = (t for name, t in model.tensors.items() if len(t.shape) > 1 and "embeddings." not in name)
    if not any(matrix.shape[0] in labels for matrix in matrices) and config.get("id2label") != {}:
        message = f"has no classifier for the {counted(labels[0], 'label')} of {CONFIG}, which {model.loaded_as} needs"
        yield rules.MISSING_HEAD(message, hint="save the head too, or correct id2label or architectures")
