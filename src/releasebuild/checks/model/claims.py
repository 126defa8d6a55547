"""What a config or a name claims must show in the tensors and the files: training, dtypes, ties and processors."""

import math
import re
from collections import Counter, defaultdict

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.model.release import Findings, ModelFolder, ModelRelease, ModelRule, Weights
from releasebuild.conventions.architectures.layers import UNUSED_BUFFERS, layers_of
from releasebuild.conventions.model_config import as_table, is_quantised
from releasebuild.conventions.model_files import CONFIG
from releasebuild.conventions.tensor_names import PLAIN_FLOATS, PRECISIONS

_LORA_B = re.compile(r"\blora_B\b|\blora[._]up\b")
_VARIANTS = {precision.variant: precision.dtype for precision in PRECISIONS.values()}
_SCALE = re.compile(r"[._](scales|absmax|quant_state|codebooks|SCB)\b|\b_?(weight|input|output|[qkv]|kv)_(\w+_)?scale")
_APPLIED_ON_LOAD = ("online", "dense")
"""A `quantization_config` with such a value says itself that the stored weights are plain."""


def _matrices(weights: Weights) -> list[str]:
    """Sound models have norms, biases and masks of zeros."""
    return [name for name, t in weights.tensors.items() if len(t.shape) > 1 and not name.endswith(("bias", "mask"))]


class ZeroLayer(ModelRule):
    """Every matrix of a layer is zero."""

    name = "zero-layer"
    severity = "warning"
    hint = "load or gather all weights, and then save again"

    def check_weights(self, weights: Weights) -> Findings:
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
    hint = "save the adapter after training"

    def check_weights(self, weights: Weights) -> Findings:
        if (ups := list(filter(_LORA_B.search, _matrices(weights)))) and weights.zeros.issuperset(ups):
            yield rb.Finding("every lora_B is zero, so the adapter changes nothing")


class WrongDtype(ModelRule):
    """Most weights have another dtype than the config or the file's name states."""

    name = "wrong-dtype"
    severity = "warning"

    def check_weights(self, weights: Weights) -> Findings:
        folder, elements = weights.folder, Counter[str]()
        for tensor in weights.tensors.values():
            if len(tensor.shape) > 1:  # norms are often kept in a wider type
                elements[tensor.dtype] += math.prod(tensor.shape)
        usual = max(elements, key=elements.__getitem__, default="")
        if is_quantised(folder.config) or usual not in PLAIN_FLOATS or 2 * elements[usual] <= elements.total():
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
            yield rb.Finding(message, hint="transformers casts them to the stated one")


class NotQuantised(ModelRule):
    """The config has a `quantization_config`, but no weight is packed and there are no scales.

    This happens when a model that was trained in 4 bits is merged and saved in 16. The loader then reads plain
    weights as packed ones.
    """

    name = "not-quantised"
    since = "0.3"
    hint = f"remove quantization_config from {CONFIG}, or release the quantised weights"

    def check_folder(self, folder: ModelFolder) -> Findings:
        config, key = folder.config, "quantization_config"
        claim = as_table(config.get(key) or as_table(config.get("text_config")).get(key))
        is_claimed = claim and not any(value in _APPLIED_ON_LOAD for value in claim.values())
        if is_claimed and folder.models and not any(map(_has_quantised_weights, folder.models)):
            method = f" for {claim['quant_method']!s:.40}" if "quant_method" in claim else ""
            yield rb.Finding(f"has a quantization_config{method}, but the weights are plain floats with no scales")


def _has_quantised_weights(weights: Weights) -> bool:
    for name, tensor in weights.tensors.items():
        is_narrow = tensor.dtype not in (*PLAIN_FLOATS, "BOOL", "I64") and not UNUSED_BUFFERS.search(name)
        # bitsandbytes can store a packed matrix as one column of floats.
        if is_narrow or _SCALE.search(name) or tensor.shape[1:] == (1,):
            return True
    return False


class TiedButDifferent(ModelRule):
    """The config ties the output matrix to the embedding, but the checkpoint holds two different matrices.

    Many loaders then drop the trained output matrix, and use the embedding in its place.
    """

    name = "tied-but-different"
    severity = "warning"
    since = "0.3"
    hint = f"set tie_word_embeddings to false in {CONFIG}, if the two were trained apart"

    def check(self, release: ModelRelease) -> Findings:
        for weights in release.checkpoints:
            # These are compared whatever the config says, so that the lock can judge a later config.
            untied = [head for head in weights.heads if not weights.is_tied(release.ctx, head)]
            if untied and weights.claims_tied:
                message = f"its {untied[0]} differs from the embedding, but tie_word_embeddings says they are tied"
                yield rb.Finding(message, weights.file)


class MissingProcessor(ModelRule):
    """A model that takes images has no image processor, so users cannot prepare its inputs."""

    name = "missing-processor"
    severity = "warning"
    since = "0.3"
    hint = "save it with AutoProcessor or AutoImageProcessor, and save_pretrained"

    def check_folder(self, folder: ModelFolder) -> Findings:
        config = folder.config
        takes_images = config.get("vision_config") or "num_channels" in {*config, *as_table(config.get("encoder"))}
        # A pipeline keeps the processor in another folder, and a model's own code may prepare the images.
        is_plain = "model_type" in config and "auto_map" not in config and not folder.part_name
        has_one = not folder.files.keys().isdisjoint(("preprocessor_config.json", "video_preprocessor_config.json"))
        has_one |= not folder.table("processor_config.json").keys().isdisjoint(("image_processor", "video_processor"))
        if takes_images and is_plain and folder.models and not has_one and not folder.class_name.endswith("CausalLM"):
            yield rb.Finding("is for a model of images, but has no preprocessor_config.json or processor_config.json")
