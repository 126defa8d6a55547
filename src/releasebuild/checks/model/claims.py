"""What a config claims must show in the tensors and the files."""

import re
from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.checks.model.release import ModelFolder, ModelRelease, ModelRule, Weights
from releasebuild.conventions.architectures.layers import UNUSED_BUFFERS
from releasebuild.conventions.model_config import as_table
from releasebuild.conventions.model_files import CONFIG
from releasebuild.conventions.tensor_names import PLAIN_FLOATS

_SCALE = re.compile(r"[._](scales|absmax|quant_state|codebooks|SCB)\b|\b_?(weight|input|output|[qkv]|kv)_(\w+_)?scale")
_APPLIED_ON_LOAD = ("online", "dense")
"""A `quantization_config` with such a value says itself that the stored weights are plain."""


class NotQuantised(ModelRule):
    """The config has a `quantization_config`, but no weight is packed and there are no scales.

    This happens when a model that was trained in 4 bits is merged and saved in 16. The loader then reads plain
    weights as packed ones.
    """

    name = "not-quantised"
    since = "0.3"
    hint = f"remove quantization_config from {CONFIG}, or release the quantised weights"

    def check_folder(self, folder: ModelFolder) -> Iterator[rb.Finding]:
        config = folder.table(CONFIG)
        claim = as_table(
            config.get("quantization_config") or as_table(config.get("text_config")).get("quantization_config")
        )
        is_claimed = claim and not any(value in _APPLIED_ON_LOAD for value in claim.values())
        if is_claimed and folder.models and not any(map(_has_quantised_weights, folder.models)):
            method = f" for {claim['quant_method']!s:.40}" if "quant_method" in claim else ""
            message = f"has a quantization_config{method}, but the weights are plain floats with no scales"
            yield rb.Finding(message, folder.files[CONFIG])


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

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        for weights in release.checkpoints:
            # These are compared whatever the config says, so that the lock can judge a later config.
            untied = [head for head in weights.heads if not release.is_tied(weights, head)]
            if untied and weights.claims_tied:
                message = (
                    f"has a {untied[0]} that differs from the embedding, but tie_word_embeddings says they are tied"
                )
                yield rb.Finding(message, weights.file)


class MissingProcessor(ModelRule):
    """A model that takes images has no image processor, so users cannot prepare its inputs."""

    name = "missing-processor"
    severity = "warning"
    since = "0.3"
    hint = "save it with AutoProcessor or AutoImageProcessor, and save_pretrained"

    def check_folder(self, folder: ModelFolder) -> Iterator[rb.Finding]:
        config = folder.table(CONFIG)
        takes_images = config.get("vision_config") or any(
            "num_channels" in part for part in (config, as_table(config.get("encoder")))
        )
        # A pipeline keeps the processor in another folder, and a model's own code may prepare the images.
        is_plain = "model_type" in config and "auto_map" not in config and not folder.part_name
        has_one = not folder.files.keys().isdisjoint(("preprocessor_config.json", "video_preprocessor_config.json"))
        has_one |= not folder.table("processor_config.json").keys().isdisjoint(("image_processor", "video_processor"))
        if takes_images and is_plain and folder.models and not has_one and not folder.class_name.endswith("CausalLM"):
            message = (
                "is for a model of images, but no preprocessor_config.json or processor_config.json describes them"
            )
            yield rb.Finding(message, folder.files[CONFIG])
