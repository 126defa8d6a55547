"""Compare a model's tensors with its `config.json`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from releasebuild.api.wording import counted, listing
from releasebuild.checks.model import rules, siblings
from releasebuild.checks.model.folder import CONFIG, Folder, Weights, as_table
from releasebuild.checks.model.layouts import after_model_type, architecture_of
from releasebuild.checks.model.model import Model, models_in
from releasebuild.checks.model.tensors import WRAPPERS, layers_of
from releasebuild.formats.findings import Finding

_CLASSIFIER = re.compile("for(sequence|token|image|audio|video)classification")


def compare_with_config(folder: Folder, weights: Weights) -> Iterator[Finding | rules.Unchecked]:
    config = folder.table(CONFIG)
    if not (models := models_in(folder, weights)):
        reason = "has code of its own" if "auto_map" in config else "is not an architecture that model-check knows"
        yield rules.Unchecked(f"its tensors against {CONFIG}, as {architecture_of(config):.60} {reason}", weights.file)
        if config.keys().isdisjoint(("model_type", "auto_map", "_class_name")) and _is_for_transformers(
            folder, weights
        ):
            yield rules.NO_MODEL_TYPE("has no model_type, by which transformers chooses the class", folder.file(CONFIG))
        if "_diffusers_version" in config and all(name.startswith("module.") for name in weights.tensors):
            yield _wrapped_in("module.")._replace(file=weights.file)
    for model in models:
        yield from (found._replace(file=weights.file) for found in contradictions(model))


def _is_for_transformers(folder: Folder, weights: Weights) -> bool:
    """A tokenizer alone does not say so: other libraries keep one beside a config of their own."""
    has_its_names = "tokenizer_config.json" in folder.names and "model.embed_tokens.weight" in weights.tensors
    return has_its_names or "generation_config.json" in folder.names or "transformers_version" in folder.table(CONFIG)


def contradictions(model: Model) -> Iterator[Finding | rules.Unchecked]:
    yield from _names(model)
    if model.prefixes:
        for check in (_shapes, _layers, _extra_layers, _siblings, _norms, _parts, _embedding, _head, _classifier):
            yield from check(model)


def _wrapped_in(prefix: str) -> Finding:
    return rules.WRAPPER_NAMES(f"every name starts with {prefix!r}, so a loader would find no weight")


def _names(model: Model) -> Iterator[Finding | rules.Unchecked]:
    model_type = architecture_of(model.config)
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
        is_saved = not model.config.keys().isdisjoint(("transformers_version", "_diffusers_version"))
        if stacks and not is_nested and not model.within and is_saved:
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
    for key, stacks in model.layers.items():
        for stack in stacks:
            stated, numbers = model.stated(key) or 0, model.stacks[stack]
            if (lacking := stated - sum(number < stated for number in numbers)) > 0:
                first = islice((f"{stack}.{number}" for number in range(stated) if number not in numbers), 3)
                yield rules.MISSING_LAYERS(f"lacks {listing(first, total=lacking)}: {_statement(model, key)}")


def _extra_layers(model: Model) -> Iterator[Finding]:
    """A language model may keep a layer for speculative decoding, and says so if it keeps several."""
    keys = (*model.config, *as_table(model.config.get("text_config")))
    if any(re.search("nextn|mtp", key) for key in keys):
        return
    for key, stacks in model.layers.items():
        for stack in stacks:
            if (count := len(model.stacks[stack])) > (model.stated(key) or 0) + ("model_type" in model.config):
                yield rules.EXTRA_LAYERS(f"has {count} layers in {stack}, but {_statement(model, key)}")


def oddities(model: Model, config: Mapping[str, Any]) -> Iterator[siblings.Oddity]:
    """In the layers that the config counts. The first of a stage may adapt what the stage before it gives."""
    for key, stacks in model.layers.items():
        for stack in stacks:
            counted_layers = range(any(layers_of(f"{stack}.")), model.stated(key) or 0)
            layers = {number: layer for number, layer in model.stacks[stack].items() if number in counted_layers}
            yield from siblings.oddities(stack, layers, config, is_quantised=model.is_quantised)


def _siblings(model: Model) -> Iterator[Finding]:
    found = dict.fromkeys(oddities(model, model.config))
    yield from siblings.certain_findings(
        [odd for odd in found if not (odd.is_rare or odd.module in model.layout.uneven)]
    )


def _norms(model: Model) -> Iterator[Finding]:
    outside = [f".{name}" for name in model.tensors if not any(layers_of(name))]
    lacking = [norm for norm in model.layout.norms if not any(f".{norm}." in name for name in outside)]
    # Where the layers are missing too, or have other names, that is the finding.
    if lacking and model.needs_every_part and model.layers and all(model.layers.values()):
        yield rules.MISSING_TENSOR(f"lacks {listing(lacking)}, which every {architecture_of(model.config)} has")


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
