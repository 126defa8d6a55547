"""Whether a loader will know the names of the tensors."""

import re

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.model.release import Findings, ModelRule, Weights
from releasebuild.conventions.adapters import LoraSettings, parse_tensor_name
from releasebuild.conventions.architectures.layouts import architecture_of
from releasebuild.conventions.model_files import CONFIG, GENERATION_CONFIG, TOKENIZER_CONFIG
from releasebuild.conventions.tensor_names import PEFT_PREFIX, WRAPPERS

_WITH_ADAPTER_NAME = re.compile(r"\.lora_[AB]\.(?!default\.)[^.]+\.weight$")
"""PEFT loads an adapter as `default`, so it accepts only that name."""


class WrapperNames(ModelRule):
    """Names still have what training added, such as `_orig_mod`, `module.` or an unmerged adapter's `base_layer`.

    A loader skips such tensors, and gives the model random weights in their place.
    """

    name = "wrapper-names"
    hint = "take it out with strip_prefix or rename, in the step that writes them"

    def check_weights(self, weights: Weights) -> Findings:
        for wrapper in WRAPPERS:
            if names := [name for name in weights.tensors if wrapper in name.split(".")]:
                yield rb.Finding(f"has {wrapper} in names, so a loader would not find them: {listing(names, 3)}")
                return
        # transformers removes the base model's prefix from a name that has it once too often.
        prefixes = [each.wrapper for each in weights.known_models if each.wrapper not in ("", *each.layout.prefixes)]
        if "_diffusers_version" in weights.config and all(name.startswith("module.") for name in weights.tensors):
            prefixes.append("module.")
        if weights.known_models and (lora := [n for n in weights.tensors if n.endswith(".base_layer.weight")]):
            hint = "call merge_and_unload before saving, or release the adapter alone"
            yield rb.Finding(f"has the names of an adapter that was not merged: {listing(lora, 3)}", hint=hint)
        elif prefixes:
            yield rb.Finding(f"every name starts with {prefixes[0]!r}, so a loader would find no weight")


class ForeignNames(ModelRule):
    """The tensors do not have the names of the config's architecture, or an adapter's names have a second prefix."""

    name = "foreign-names"
    severity = "warning"
    hint = "correct the names with the option rename, or the loader may give the model random weights"

    def check_weights(self, weights: Weights) -> Findings:
        if any(WrapperNames().check_weights(weights)):
            return
        if weights.adapter_config and (names := _wrapped_twice(weights)):
            hint = "PEFT would load none of these; the model may have been wrapped twice, so try rename"
            yield rb.Finding(f"has names with a prefix before {PEFT_PREFIX!r}: {listing(names, 3)}", hint=hint)
        for model in (model for model in weights.known_models if not model.prefixes):
            stacks = [stack for key, stack in model.layout.layers if model.stated(key)]
            is_nested = any(f".{held}".endswith(f".{stack}") for held in model.stacks for stack in stacks)
            is_saved = not model.config.keys().isdisjoint(("transformers_version", "_diffusers_version"))
            model_type = architecture_of(model.config)
            if stacks and not is_nested and not model.within and is_saved:
                yield rb.Finding(f"has none of the names that {model_type} has, such as {stacks[0]}.0")
            elif model.holder:
                yield rb.Finding(f"has the names of {model_type} only below {model.holder!r}")


class AdapterNames(ModelRule):
    """An adapter has tensors that PEFT does not look for. PEFT skips them, so the adapter changes less, or nothing.

    The names lack `base_model.model.`, still hold the adapter's own name, or are not among the `target_modules`.
    """

    name = "adapter-names"
    severity = "warning"
    since = "0.3"
    hint = "save the adapter with save_pretrained, or correct the names with the option rename"

    def check_weights(self, weights: Weights) -> Findings:
        config = weights.adapter_config
        # Prompt tuning saves its few tensors without a prefix.
        if "peft_type" not in config or config.get("num_virtual_tokens") or _wrapped_twice(weights):
            return
        is_lora = config["peft_type"] == "LORA"
        bare = [name for name in weights.tensors if not name.startswith(PEFT_PREFIX if is_lora else "base_model.")]
        if bare and (is_lora or len(bare) == len(weights.tensors)):
            yield rb.Finding(f"has names without the prefix {PEFT_PREFIX!r}, which PEFT looks for: {listing(bare, 3)}")
        elif named := list(filter(_WITH_ADAPTER_NAME.search, weights.tensors)):
            yield rb.Finding(f"has names that still hold the adapter's name: {listing(named, 3)}")
        elif is_lora and not config.get("target_parameters") and (others := _untargeted(weights)):
            hint = "the config may be another adapter's"
            yield rb.Finding(f"has modules that are not among the target_modules: {listing(others, 3)}", hint=hint)


def _wrapped_twice(weights: Weights) -> list[str]:
    return [name for name in weights.tensors if PEFT_PREFIX in name[1:]]


def _untargeted(weights: Weights) -> list[str]:
    parsed = filter(None, map(parse_tensor_name, weights.tensors))
    settings = LoraSettings(weights.adapter_config)
    try:
        return [each.target for each in parsed if each.role == "A" and not settings.targets(each.target)]
    except (TypeError, AttributeError, re.error):  # PEFT cannot load such a config either, which load-check reports
        return []


class NoModelType(ModelRule):
    """The folder holds a transformers model, but its config has no `model_type`, so `AutoModel` cannot load it."""

    name = "no-model-type"
    severity = "warning"
    hint = "release the config that save_pretrained writes"

    def check_weights(self, weights: Weights) -> Findings:
        config, files = weights.config, weights.folder.files
        # A tokenizer alone proves nothing: other libraries keep one beside a config of their own.
        has_its_names = TOKENIZER_CONFIG in files and "model.embed_tokens.weight" in weights.tensors
        is_for_transformers = has_its_names or GENERATION_CONFIG in files or "transformers_version" in config
        is_described = CONFIG in weights.folder.configs and weights in weights.folder.models
        if is_described and is_for_transformers and config.keys().isdisjoint(("model_type", "auto_map", "_class_name")):
            yield rb.Finding("has no model_type, by which transformers chooses the class", files[CONFIG])
