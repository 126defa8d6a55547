"""Whether the checkpoint has the tensors that its config asks for, in the right shapes."""

import re
from itertools import islice

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checks.model.release import Findings, ModelRule, Weights
from releasebuild.conventions.architectures.known_model import KnownModel
from releasebuild.conventions.architectures.layers import layers_of, lone_odd_tensors
from releasebuild.conventions.architectures.layouts import after_model_type, architecture_of
from releasebuild.conventions.model_config import as_list, as_table, is_quantised
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.tensor_names import PLAIN_FLOATS
from releasebuild.conventions.weight_files import ADAPTER

_LORA_PAIRS = {"lora_A": "lora_B", "lora_down": "lora_up", "lora.down": "lora.up"}
_OTHER_HALF = _LORA_PAIRS | {second: first for first, second in _LORA_PAIRS.items()}
_LORA_HALF = re.compile(rf"({'|'.join(map(re.escape, _OTHER_HALF))})(?=\.weight$)")
_CLASSIFIER = re.compile("for(sequence|token|image|audio|video)classification")


class EmptyMatrices(ModelRule):
    """Most matrices have no elements, as after a ZeRO-3 or FSDP save that gathered nothing."""

    name = "empty-matrices"
    hint = "gather the weights before saving, or join the ranks with torch-distributed-convert"

    def check_weights(self, weights: Weights) -> Findings:
        if empty := weights.ungathered:
            share = f"{len(empty):,} of its {counted(len(weights.tensors), 'tensor')}"
            yield rb.Finding(f"is mostly empty: {share} have no elements: {listing(empty, 3)}")


class ShapeMismatch(ModelRule):
    """A tensor's shape contradicts the config or the other layers, or a LoRA has another rank than its config."""

    name = "shape-mismatch"
    hint = "release the config that belongs to these weights; if they are one rank's part, join the ranks"

    def check_model(self, model: KnownModel) -> Findings:
        for key, name, axis, added in model.sized():
            shape, stated = model.tensors[name].shape, model.stated(key)
            if stated is not None and shape[axis : axis + 1] != (stated + added,):
                yield rb.Finding(f"{name} has the shape {list(shape)}, but {model.statement(key)}")
        if reshaped := [str(odd) for odd in model.broken_tensors if odd.shape is not None]:
            hint = "the layers of this architecture are alike, so the loader would refuse it"
            yield rb.Finding(f"has layers of different shapes: {listing(reshaped, 5)}", hint=hint)

    def check_weights(self, weights: Weights) -> Findings:
        if (config := weights.adapter_config).get("peft_type") != "LORA":
            return
        shapes = {name: t.shape for name, t in weights.tensors.items() if len(t.shape) > 1 and t.dtype in PLAIN_FLOATS}
        downs = [name for name in shapes if name.endswith(".lora_A.weight")]
        ranks = {name.replace(".lora_A.", ".lora_B."): shapes[name][0] for name in downs}
        is_uniform = not (config.get("rank_pattern") or config.get("target_parameters"))
        if ranks and is_uniform and type(r := config.get("r")) is int and r not in ranks.values():
            yield rb.Finding(f"has matrices of rank {min(ranks.values())}, but {ADAPTER_CONFIG} states that r is {r}")
        if unequal := [up for up, shape in shapes.items() if len(shape) == 2 and ranks.get(up, shape[1]) != shape[1]]:
            yield rb.Finding(f"has a lora_B of another rank than its lora_A: {listing(unequal, 3)}")


class MissingLayers(ModelRule):
    """There are fewer layers than `config.json` states."""

    name = "missing-layers"
    hint = "save all layers, or correct the config; the loader would fill them with random values"

    def check_model(self, model: KnownModel) -> Findings:
        for key, stacks in model.layers.items():
            for stack in stacks:
                stated, numbers = model.stated(key) or 0, model.stacks[stack]
                if (lacking := stated - sum(number < stated for number in numbers)) > 0:
                    first = islice((f"{stack}.{number}" for number in range(stated) if number not in numbers), 3)
                    yield rb.Finding(f"lacks {listing(first, total=lacking)}: {model.statement(key)}")


class ExtraLayers(ModelRule):
    """There are more layers than `config.json` states.

    A transformers model may keep one more for speculative decoding, or several if its config says so.
    """

    name = "extra-layers"
    severity = "warning"
    hint = "release the config that belongs to these weights; the loader would drop the extra layers"

    def check_model(self, model: KnownModel) -> Findings:
        if any(re.search("nextn|mtp", key) for key in (*model.config, *as_table(model.config.get("text_config")))):
            return
        for key, stacks in model.layers.items():
            for stack in stacks:
                if (count := len(model.stacks[stack])) > (model.stated(key) or 0) + ("model_type" in model.config):
                    yield rb.Finding(f"has {count} layers in {stack}, but {model.statement(key)}")


class OddLayer(ModelRule):
    """In four or more layers, one in the middle lacks a tensor that all others have, or has it in another shape."""

    name = "odd-layer"
    severity = "warning"
    hint = "save the model again; if it is built this way, ignore the finding"

    def check_weights(self, weights: Weights) -> Findings:
        # An adapter's config may give each layer its own modules and rank.
        if weights.source.naming.stem == ADAPTER or weights.ungathered:
            return
        config = weights.folder.config
        failed = {odd.path for model in weights.known_models for odd in model.broken_tensors}
        found = lone_odd_tensors(weights.stacks, config, is_quantised=is_quantised(config))
        if lone := [str(odd) for odd in found if odd.path not in failed]:
            yield rb.Finding(f"has a layer that is unlike all the others: {listing(lone, 5)}")


class MissingTensor(ModelRule):
    """A layer lacks a tensor that the other layers have, a final norm is missing, or a LoRA lacks one of its pair."""

    name = "missing-tensor"
    hint = "save the whole model again; the loader would give it new values"

    def check_model(self, model: KnownModel) -> Findings:
        if missing := [odd.path for odd in model.broken_tensors if odd.shape is None]:
            yield rb.Finding(f"lacks what its other layers have: {listing(missing, 5)}")
        outside = [f".{name}" for name in model.tensors if not any(layers_of(name))]
        norms = [norm for norm in model.layout.norms if not any(f".{norm}." in name for name in outside)]
        # If the layers are missing too, or have other names, that is the finding.
        if norms and model.needs_every_part and model.layers and all(model.layers.values()):
            yield rb.Finding(f"lacks {listing(norms)}, which every {architecture_of(model.config)} has")

    def check_weights(self, weights: Weights) -> Findings:
        halves = filter(_LORA_HALF.search, weights.tensors)
        others = {_LORA_HALF.sub(lambda half: _OTHER_HALF[half[0]], name) for name in halves}
        # Some methods share one matrix between all modules, or never save it.
        if (lacking := sorted(others - weights.tensors.keys())) and 2 * len(lacking) < len(others):
            yield rb.Finding(f"has one of a LoRA's two matrices, but lacks {listing(lacking, 5)}")


class MissingPart(ModelRule):
    """A whole encoder, decoder or vision tower is missing, or all of an adapter's `modules_to_save` are."""

    name = "missing-part"
    severity = "warning"
    hint = "save the whole model again; the loader would fill them with random values"

    def check_model(self, model: KnownModel) -> Findings:
        found = tuple(f"{stack}." for stacks in model.layers.values() for stack in stacks)
        # The layers may be here under an older name, if another list is long enough.
        lengths = [len(each) for stack, each in model.stacks.items() if not f"{stack}.".startswith(found)]
        for key in (key for key, stacks in model.layers.items() if not stacks):
            if model.needs_every_part and max(lengths, default=0) < (model.stated(key) or 0):
                stack = next(stack for each, stack in model.layout.layers if each == key)
                yield rb.Finding(f"has none of the layers in {stack}, but {model.statement(key)}")
            else:
                yield rb.Finding(f"not checked: {model.within}{key}, as no such layers were found", severity="note")

    def check_weights(self, weights: Weights) -> Findings:
        modules = list(map(str, as_list(weights.adapter_config.get("modules_to_save"))))
        if modules and not any(f"{module}." in name for module in modules for name in weights.tensors):
            message = f"has none of the modules_to_save of {ADAPTER_CONFIG}: {listing(modules)}"
            yield rb.Finding(message, hint="PEFT fails if the base model has one of them")


class MissingEmbedding(ModelRule):
    """The embedding of tokens is missing, also under the name of a weight that is tied to it."""

    name = "missing-embedding"
    hint = "when you drop tied weights, keep one of them"

    def check_model(self, model: KnownModel) -> Findings:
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

    def check_model(self, model: KnownModel) -> Findings:
        config, kind = model.config, model.loaded_as
        heads = [head for ending, head in model.layout.heads if kind.endswith(ending)]
        if heads and model.is_untied and not any(f".{head}." in f".{name}" for name in model.tensors for head in heads):
            yield rb.Finding(f"has no {heads[0]}, and {CONFIG} does not tie it to the embedding")
        is_plain = "transformers_version" in config and "auto_map" not in config and not model.is_quantised
        # ShieldGemma classifies with the output matrix of its language model.
        if not is_plain or not _CLASSIFIER.fullmatch(after_model_type(kind, config)) or "ShieldGemma" in kind:
            return
        # A classifier has many names, so it is found by its rows. A config with two labels does not list them.
        stated = map(model.stated, ("num_labels", "_num_labels", "num_classes"))
        labels = [count for count in (len(as_table(config.get("id2label"))), *stated) if count] or [2]
        matrices = (t for name, t in model.tensors.items() if len(t.shape) > 1 and "embeddings." not in name)
        if not any(matrix.shape[0] in labels for matrix in matrices) and config.get("id2label") != {}:
            message = f"has no classifier for the {counted(labels[0], 'label')} of {CONFIG}, which {kind} needs"
            yield rb.Finding(message, hint="save the head too, or correct id2label or architectures")
