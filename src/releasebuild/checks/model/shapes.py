"""Whether the tensors have the shapes, and the number of layers, that the config states."""

import re
from collections.abc import Iterator
from itertools import islice

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checks.model.release import ModelRule, Weights
from releasebuild.conventions.architectures.known_model import KnownModel
from releasebuild.conventions.architectures.layers import lone_odd_tensors
from releasebuild.conventions.model_config import as_table, is_quantised
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.tensor_names import PLAIN_FLOATS
from releasebuild.conventions.weight_files import ADAPTER


class EmptyMatrices(ModelRule):
    """Most matrices have no elements, as after a ZeRO-3 or FSDP save that gathered nothing."""

    name = "empty-matrices"
    hint = "a rank of a sharded run saved it without gathering; torch-distributed-convert joins ranks"

    def check_weights(self, weights: Weights) -> Iterator[rb.Finding]:
        if empty := weights.ungathered:
            share = f"{len(empty):,} of its {counted(len(weights.tensors), 'tensor')}"
            yield rb.Finding(f"is mostly empty: {share} have no elements: {listing(empty, 3)}")


class ShapeMismatch(ModelRule):
    """A tensor's shape contradicts the config or the other layers, or a LoRA has another rank than its config."""

    name = "shape-mismatch"
    hint = "the config may be another model's, or the weights may be one part of a sharded model"

    def check_model(self, model: KnownModel) -> Iterator[rb.Finding]:
        for key, name, axis, added in model.sized():
            shape, stated = model.tensors[name].shape, model.stated(key)
            if stated is not None and shape[axis : axis + 1] != (stated + added,):
                yield rb.Finding(f"{name} has the shape {list(shape)}, but {model.statement(key)}")
        if reshaped := [str(odd) for odd in model.broken_tensors if odd.shape is not None]:
            hint = "the layers of this architecture are alike, so the loader would refuse it"
            yield rb.Finding(f"has layers of different shapes: {listing(reshaped, 5)}", hint=hint)

    def check_weights(self, weights: Weights) -> Iterator[rb.Finding]:
        if (config := weights.adapter_config).get("peft_type") != "LORA":
            return
        shapes = {name: t.shape for name, t in weights.tensors.items() if len(t.shape) > 1 and t.dtype in PLAIN_FLOATS}
        ranks = {
            n.replace(".lora_A.", ".lora_B."): shape[0] for n, shape in shapes.items() if n.endswith(".lora_A.weight")
        }
        is_uniform = not (config.get("rank_pattern") or config.get("target_parameters"))
        if ranks and is_uniform and type(stated := config.get("r")) is int and stated not in ranks.values():
            yield rb.Finding(
                f"has matrices of rank {min(ranks.values())}, but {ADAPTER_CONFIG} states that r is {stated}"
            )
        if unequal := [
            name for name, shape in shapes.items() if len(shape) == 2 and ranks.get(name, shape[1]) != shape[1]
        ]:
            yield rb.Finding(f"has a lora_B of another rank than its lora_A: {listing(unequal, 3)}")


class MissingLayers(ModelRule):
    """There are fewer layers than `config.json` states."""

    name = "missing-layers"
    hint = "the loader would fill them with random values"

    def check_model(self, model: KnownModel) -> Iterator[rb.Finding]:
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
    hint = "the loader would drop them; the config may be a smaller model's"

    def check_model(self, model: KnownModel) -> Iterator[rb.Finding]:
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
    hint = "unless it is built so, it was damaged or edited after the save"

    def check_weights(self, weights: Weights) -> Iterator[rb.Finding]:
        # An adapter's config may give each layer its own modules and rank.
        if weights.source.naming.stem == ADAPTER or weights.ungathered:
            return
        config = weights.folder.table(CONFIG)
        failed = {odd.path for model in weights.known_models for odd in model.broken_tensors}
        found = lone_odd_tensors(weights.stacks, config, is_quantised=is_quantised(config))
        if lone := [str(odd) for odd in found if odd.path not in failed]:
            yield rb.Finding(f"has a layer that is unlike all the others: {listing(lone, 5)}")
