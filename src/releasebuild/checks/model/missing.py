"""Tensors that a loader needs, and would replace with random values."""

import re
from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checks.model.release import ModelRule, Weights
from releasebuild.conventions.architectures.known_model import KnownModel
from releasebuild.conventions.architectures.layers import layers_of
from releasebuild.conventions.architectures.layouts import after_model_type, architecture_of
from releasebuild.conventions.model_config import as_list, as_table
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG

_LORA_PAIRS = {"lora_A": "lora_B", "lora_down": "lora_up", "lora.down": "lora.up"}
_OTHER_HALF = _LORA_PAIRS | {second: first for first, second in _LORA_PAIRS.items()}
_LORA_HALF = re.compile(rf"({'|'.join(map(re.escape, _OTHER_HALF))})(?=\.weight$)")
_CLASSIFIER = re.compile("for(sequence|token|image|audio|video)classification")


class MissingTensor(ModelRule):
    """A layer lacks a tensor that the other layers have, a final norm is missing, or a LoRA lacks one of its pair."""

    name = "missing-tensor"
    hint = "the loader would give it new values"

    def check_model(self, model: KnownModel) -> Iterator[rb.Finding]:
        if missing := [odd.path for odd in model.broken_tensors if odd.shape is None]:
            yield rb.Finding(f"lacks what its other layers have: {listing(missing, 5)}")
        outside = [f".{name}" for name in model.tensors if not any(layers_of(name))]
        norms = [norm for norm in model.layout.norms if not any(f".{norm}." in name for name in outside)]
        # If the layers are missing too, or have other names, that is the finding.
        if norms and model.needs_every_part and model.layers and all(model.layers.values()):
            yield rb.Finding(f"lacks {listing(norms)}, which every {architecture_of(model.config)} has")

    def check_weights(self, weights: Weights) -> Iterator[rb.Finding]:
        halves = filter(_LORA_HALF.search, weights.tensors)
        others = {_LORA_HALF.sub(lambda half: _OTHER_HALF[half[0]], name) for name in halves}
        # Some methods share one matrix between all modules, or never save it.
        if (lacking := sorted(others - weights.tensors.keys())) and 2 * len(lacking) < len(others):
            yield rb.Finding(f"has one of a LoRA's two matrices, but lacks {listing(lacking, 5)}")


class MissingPart(ModelRule):
    """A whole encoder, decoder or vision tower is missing, or all of an adapter's `modules_to_save` are."""

    name = "missing-part"
    severity = "warning"
    hint = "the loader would fill them with random values"

    def check_model(self, model: KnownModel) -> Iterator[rb.Finding]:
        found = tuple(f"{stack}." for stacks in model.layers.values() for stack in stacks)
        # The layers may be here under an older name, if another list is long enough.
        longest = max(
            (len(each) for stack, each in model.stacks.items() if not f"{stack}.".startswith(found)), default=0
        )
        for key in (key for key, stacks in model.layers.items() if not stacks):
            if model.needs_every_part and longest < (model.stated(key) or 0):
                stack = next(stack for each, stack in model.layout.layers if each == key)
                yield rb.Finding(f"has none of the layers in {stack}, but {model.statement(key)}")
            else:
                yield rb.Finding(f"not checked: {model.within}{key}, as no such layers were found", severity="note")

    def check_weights(self, weights: Weights) -> Iterator[rb.Finding]:
        modules = list(map(str, as_list(weights.adapter_config.get("modules_to_save"))))
        if modules and not any(f"{module}." in name for module in modules for name in weights.tensors):
            message = f"has none of the modules_to_save of {ADAPTER_CONFIG}: {listing(modules)}"
            yield rb.Finding(message, hint="PEFT fails if the base model has one of them")


class MissingEmbedding(ModelRule):
    """The embedding of tokens is missing, also under the name of a weight that is tied to it."""

    name = "missing-embedding"
    hint = "a save that drops tied weights must keep one of them"

    def check_model(self, model: KnownModel) -> Iterator[rb.Finding]:
        if model.is_quantised or not model.needs_every_part:
            return
        heads = tuple(f"{head}.weight" for _, head in model.layout.heads) if model.is_untied else ()
        rows = {t.shape[0] for name, t in model.tensors.items() if len(t.shape) == 2 and not name.endswith(heads)}
        embeddings = [each for each in model.embeddings if each[0] in ("vocab_size", "text_config.vocab_size")]
        is_named = any(f"{module}." in name for _, module, _ in embeddings for name in model.tensors)
        if embeddings and not is_named and rows.isdisjoint(stated for _, _, stated in embeddings):
            key, module, stated = embeddings[0]
            yield rb.Finding(f"has no embedding of {stated} rows, such as {module}: {model.statement(key)}")


class MissingHead(ModelRule):
    """A language model has no output matrix and is not tied, or a classifier lacks the matrix for its labels."""

    name = "missing-head"
    hint = "save it, or set tie_word_embeddings if it was tied in training"

    def check_model(self, model: KnownModel) -> Iterator[rb.Finding]:
        config, kind = model.config, model.loaded_as
        heads = [head for ending, head in model.layout.heads if kind.endswith(ending)]
        if heads and model.is_untied and not any(f".{head}." in f".{name}" for name in model.tensors for head in heads):
            yield rb.Finding(f"has no {heads[0]}, and {CONFIG} does not tie it to the embedding")
        is_plain = "transformers_version" in config and "auto_map" not in config and not model.is_quantised
        # ShieldGemma classifies with the output matrix of its language model.
        if not is_plain or not _CLASSIFIER.fullmatch(after_model_type(kind, config)) or "ShieldGemma" in kind:
            return
        # A classifier has many names, so it is found by its rows. A config with two labels does not list them.
        stated = [
            len(as_table(config.get("id2label"))),
            *map(model.stated, ("num_labels", "_num_labels", "num_classes")),
        ]
        labels = [count for count in stated if count] or [2]
        matrices = (t for name, t in model.tensors.items() if len(t.shape) > 1 and "embeddings." not in name)
        if not any(matrix.shape[0] in labels for matrix in matrices) and config.get("id2label") != {}:
            message = f"has no classifier for the {counted(labels[0], 'label')} of {CONFIG}, which {kind} needs"
            yield rb.Finding(message, hint="save the head too, or correct id2label or architectures")
