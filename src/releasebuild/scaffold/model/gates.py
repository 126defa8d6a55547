"""The gates of a model's release."""

from collections.abc import Collection, Mapping

from releasebuild.api.files import InputFile
from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import read_config
from releasebuild.conventions.model_config import Config, as_table
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG, PIPELINE_INDEX
from releasebuild.scaffold import loaders
from releasebuild.scaffold.draft import Draft, Value

_FOR_MODELS = ("torch", "accelerate")
"""Each loader needs these to load a model without its values."""


def add_model_check(draft: Draft, options: Mapping[str, Value]) -> None:
    comment = "Fails on damaged weights, on NaN, and if the weights, the config and the tokenizer do not fit."
    draft.gate("whole", comment, uses="model-check", **options)


def add_load_check(
    draft: Draft, files: Mapping[str, InputFile], names: Collection[str], options: Mapping[str, Value]
) -> str | None:
    """Returns the interpreter, if the step is on. `names` are those of the tensors, if `files` have the weights."""
    config = read_config(files.get(CONFIG))
    if not (modules := _modules_for(files, config)):
        return None
    if any("auto_map" in read_config(file) for name, file in files.items() if name.endswith("config.json")):
        obstacle = "It runs the model's own code, so read that first."
        return loaders.add_load_check(draft, modules, obstacle, **options, trust_remote_code=True)
    python = loaders.add_load_check(draft, modules, "", **options)
    if python and names and ADAPTER_CONFIG not in files and (spare := loaders.spare_weights(python, files, names)):
        draft.warn(f"the loader does not use {listing(spare)}. If it should, fix the config and delete this list.")
        draft.set(allow_weights=spare)
    return python


def _modules_for(files: Mapping[str, InputFile], config: Config) -> tuple[str, ...]:
    if ADAPTER_CONFIG in files:
        return ("peft", *_FOR_MODELS)
    if PIPELINE_INDEX in files:
        return ("diffusers", "transformers", *_FOR_MODELS)
    if "_class_name" in config:
        return ("diffusers", *_FOR_MODELS)
    if "model_type" not in config:
        return ()
    is_bnb = as_table(config.get("quantization_config")).get("quant_method") == "bitsandbytes"
    return ("transformers", *_FOR_MODELS, *(["bitsandbytes"] if is_bnb else ()))


def offer_inference_check(draft: Draft, reference: str | None, options: Mapping[str, Value]) -> None:
    comment = "Runs the release, and fails if it answers differently from the model that was trained."
    if not reference:
        comment += " Give it a `reference` folder that transformers loads, or the `expected` logits."
    comment += ' Uncomment this, and add "behaves" to `needs`.'
    given = {"reference": reference} if reference else {}
    draft.offer_table("steps.behaves", comment, uses="inference-check", **options, **given)
