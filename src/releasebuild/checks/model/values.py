"""What the values and dtypes of a checkpoint show, in any architecture."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.model.release import ModelRule, Weights
from releasebuild.conventions.architectures.layers import layers_of
from releasebuild.conventions.model_config import is_quantised
from releasebuild.conventions.model_files import CONFIG
from releasebuild.conventions.tensor_names import PLAIN_FLOATS, PRECISIONS

_LORA_B = re.compile(r"\blora_B\b|\blora[._]up\b")
_VARIANTS = {precision.variant: precision.dtype for precision in PRECISIONS.values()}


def _matrices(weights: Weights) -> list[str]:
    """Sound models have norms, biases and masks of zeros."""
    return [name for name, t in weights.tensors.items() if len(t.shape) > 1 and not name.endswith(("bias", "mask"))]


class ZeroLayer(ModelRule):
    """Every matrix of a layer is zero."""

    name = "zero-layer"
    severity = "warning"
    hint = "it may not have been loaded or gathered before the save"

    def check_weights(self, weights: Weights) -> Iterator[rb.Finding]:
        if not weights.zeros or any(UntrainedAdapter().check_weights(weights)):
            return
        layers: defaultdict[str, list[str]] = defaultdict(list)
        for name in (matrices := _matrices(weights)):
            for stack, number in layers_of(name):
                layers[f"{stack}.{number}".lstrip(".")].append(name)
        zero = {layer for layer, names in layers.items() if len(names) > 1 and weights.zeros.issuperset(names)}
        outermost = [layer for layer in zero if zero.isdisjoint(f"{s}.{n}".lstrip(".") for s, n in layers_of(layer))]
        if len(matrices) > 1 and weights.zeros.issuperset(matrices):
            yield rb.Finding("every matrix is zero")
        elif outermost:
            yield rb.Finding(f"every matrix is zero in {listing(sorted(outermost))}")


class UntrainedAdapter(ModelRule):
    """Every `lora_B` is zero, so the adapter changes nothing."""

    name = "untrained-adapter"
    severity = "warning"
    hint = "it may have been saved before training"

    def check_weights(self, weights: Weights) -> Iterator[rb.Finding]:
        if (ups := list(filter(_LORA_B.search, _matrices(weights)))) and weights.zeros.issuperset(ups):
            yield rb.Finding("every lora_B is zero, so the adapter changes nothing")


class WrongDtype(ModelRule):
    """Most weights have another dtype than the config or the file's name states."""

    name = "wrong-dtype"
    severity = "warning"

    def check_weights(self, weights: Weights) -> Iterator[rb.Finding]:
        folder, elements = weights.folder, Counter[str]()
        for tensor in weights.tensors.values():
            if len(tensor.shape) > 1:  # norms are often kept in a wider type
                elements[tensor.dtype] += math.prod(tensor.shape)
        usual = max(elements, key=elements.__getitem__, default="")
        if is_quantised(folder.table(CONFIG)) or usual not in PLAIN_FLOATS or 2 * elements[usual] <= elements.total():
            return
        if variant := weights.source.naming.variant:
            is_not_fp8 = variant.lower() == "fp8" and elements.keys() <= PLAIN_FLOATS.keys()
            if is_not_fp8 or _VARIANTS.get(variant.lower(), usual) != usual:
                message = f"is named as the {variant} variant, but most of its weights are {usual}"
                yield rb.Finding(message, hint="rename it, or cast it with the option dtype")
            return
        # All variants share one config, which states the dtype of the one that was saved last.
        held = {usual, *(_VARIANTS.get(str(other.source.naming.variant).lower()) for other in folder.models)}
        key = "dtype" if weights.config.get("dtype") else "torch_dtype"
        if (stated := weights.config.get(key)) in [name for dtype, name in PLAIN_FLOATS.items() if dtype not in held]:
            message = f"states the {key} {stated}, but most of the weights are {PLAIN_FLOATS[usual]}"
            yield rb.Finding(message, folder.files[CONFIG], hint="transformers casts them to the stated one")
