"""Loads one model with transformers or diffusers, or a PEFT adapter onto its base model.

By default a model goes onto torch's meta device: the library matches every name and shape, and keeps no values.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from releasebuild.loaders.protocol import Request, Result, describe

_WEIGHTS = re.compile(
    r"(model|pytorch_model|diffusion_pytorch_model)(\.(?P<a>[\w-]+))?\.(safetensors|bin)(\.index(\.(?P<b>[\w-]+))?\.json)?"
)
_ONLY_FOR_TRAINING = "masked_spec_embed"
"""Speech models mask their input with it. Published ones lack it, and give the same outputs."""
_TASKS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "FEATURE_EXTRACTION": "AutoModel",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}
_CLASSIFIER = re.compile(r"base_model\.model\.(score|classifier)(\.out_proj)?\.weight")


def read_json(path: Path) -> dict[str, Any]:
    """Only to choose a loader, which then says what is wrong with the file."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(document := json.loads(path.read_bytes()), dict):
            return document
    return {}


def variants(folder: Path) -> list[str | None]:
    matches = filter(None, (_WEIGHTS.fullmatch(path.name) for path in folder.iterdir()))
    variants = {match["a"] or match["b"] for match in matches}
    return sorted((v for v in variants if not re.search(r"-\d+-of-\d+$", v or "")), key=lambda v: v or "")


def check_model(folder: Path, request: Request) -> Iterator[Result]:
    config = read_json(folder / "config.json")
    if lack := _lack_for_quantisation(config):
        yield Result("note", f"not checked: its quantised weights, which cannot be loaded here: {lack:.200}")
    for variant in [] if lack and variants(folder) else variants(folder) or [None]:
        model, findings = load_model(folder, request, variant)
        yield from findings
        yield Result("note", f"loaded {_title(model, variant)}")
    if "auto_map" in config and not request.trust_remote_code:
        yield Result("note", "not checked: its own code, as trust_remote_code is off")
    if "_class_name" not in config:
        yield from check_companions(folder, request)


def _lack_for_quantisation(config: Mapping[str, Any]) -> str | None:
    """The package or the GPU that its quantiser misses on this machine. That is no fault of the release."""
    if not (settings := config.get("quantization_config")) or "_class_name" in config:
        return None
    from transformers.quantizers import AutoHfQuantizer

    try:
        if AutoHfQuantizer.supports_quant_method(settings):
            AutoHfQuantizer.from_config(settings, pre_quantized=True).validate_environment(device_map={"": "cpu"})
    except (ImportError, RuntimeError) as error:
        return describe(error)
    return None


def _title(model: Any, variant: str | None) -> str:
    return type(model).__name__ + (f" ({variant})" if variant else "")


def load_model(folder: Path, request: Request, variant: str | None, **options: Any) -> tuple[Any, list[Result]]:
    if name := read_json(folder / "config.json").get("_class_name"):
        import diffusers

        return load_as(getattr(diffusers, name, diffusers.AutoModel), folder, request, variant, **options)
    outcomes = []
    for cls in model_classes(folder, request):
        outcomes.append(outcome := load_as(cls, folder, request, variant, **options))
        if not outcome[1]:
            return outcome
    return min(outcomes, key=lambda outcome: sum(len(finding.weights) for finding in outcome[1]))


def model_classes(folder: Path, request: Request) -> list[Any]:
    """The class that the config names. Where it names none that exists, all that could have saved it."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=request.trust_remote_code)
    named = (config.architectures or [""])[0]
    code = {key: to for key, to in getattr(config, "auto_map", {}).items() if key.startswith("AutoModel")}
    if code and (request.trust_remote_code or type(config) not in transformers.MODEL_MAPPING):
        keys = [key for key, target in code.items() if target.endswith(f".{named}")] or list(code)
        return [getattr(transformers, key) for key in keys]
    # sentence-transformers loads the model without its head, whichever class the config names.
    headless = [transformers.AutoModel] if (folder / "modules.json").exists() else []
    if isinstance(cls := getattr(transformers, named, None), type):
        return [cls, *headless]
    autos = [getattr(transformers, name) for name in dir(transformers) if name.startswith("AutoModel")]
    ending = "AutoModelFor" + named.rpartition("For")[2]
    fitting = [auto for auto in autos if type(config) in auto._model_mapping]
    return [auto for auto in fitting if auto.__name__ == ending] or fitting or [transformers.AutoModel]


def load_as(cls: Any, folder: Path, request: Request, variant: str | None, **options: Any) -> tuple[Any, list[Result]]:
    if cls.__name__.startswith("AutoModel"):
        options["trust_remote_code"] = request.trust_remote_code
    if hasattr(cls, "config_class") or hasattr(cls, "_model_mapping"):
        # Without the first, transformers raises an error that names no weight.
        options |= {"ignore_mismatched_sizes": True, "use_kernels": False}
    # Quantisers unpack their weights as they load them, so they need the values.
    options.setdefault("device_map", "cpu" if read_json(folder / "config.json").get("quantization_config") else "meta")
    model, info = cls.from_pretrained(folder, variant=variant, output_loading_info=True, **options)
    return model, list(in_loading_info(_title(model, variant), info))


def in_loading_info(title: str, info: Mapping[str, Any]) -> Iterator[Result]:
    if missing := sorted(name for name in info["missing_keys"] if not name.endswith(_ONLY_FOR_TRAINING)):
        yield Result("missing-weights", f"lacks weights that {title} would start at random", missing)
    if unexpected := sorted(info["unexpected_keys"]):
        yield Result("unexpected-weights", f"has weights that {title} does not use", unexpected)
    shapes = [f"{name} is {list(held)}, not {list(wanted)}" for name, held, wanted in info.get("mismatched_keys", ())]
    if shapes:
        yield Result("mismatched-weights", f"has weights that do not fit {title}", sorted(shapes))


def check_companions(folder: Path, request: Request) -> Iterator[Result]:
    """What users load beside a model."""
    import transformers

    def has(*names: str) -> bool:
        return any((folder / name).exists() for name in names)

    if has("generation_config.json"):
        # A model that cannot parse it goes on without it.
        transformers.GenerationConfig.from_pretrained(folder)
    try:
        if has("tokenizer_config.json", "tokenizer.json"):
            yield from check_vocabulary(read_tokenizer(folder, request))
        if has("preprocessor_config.json", "processor_config.json"):
            # A whole processor wants a tokenizer too, which a release need not have.
            is_whole = has("tokenizer_config.json", "tokenizer.json", "processor_config.json")
            is_for_audio = "sampling_rate" in read_json(folder / "preprocessor_config.json")
            name = "AutoProcessor" if is_whole else "AutoFeatureExtractor" if is_for_audio else "AutoImageProcessor"
            getattr(transformers, name).from_pretrained(folder, trust_remote_code=request.trust_remote_code)
    except ImportError as error:
        yield Result("note", f"not checked: its tokenizer or processor: {describe(error):.200}")


def read_tokenizer(folder: Path, request: Request) -> Any:
    import transformers

    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=request.trust_remote_code)


def check_vocabulary(tokenizer: Any) -> Iterator[Result]:
    """Without its files a tokenizer may still load, with its special tokens and one for a space."""
    if len(tokenizer) - len({*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}) <= 1:
        yield Result("missing-vocabulary", f"its {type(tokenizer).__name__} loads without a vocabulary")


def check_adapter(folder: Path, request: Request) -> Iterator[Result]:
    import peft

    config = peft.PeftConfig.from_pretrained(str(folder))
    if not any((folder / f"adapter_model.{suffix}").exists() for suffix in ("safetensors", "bin")):
        raise FileNotFoundError("there is no adapter_model.safetensors")
    if not (weights := peft.load_peft_weights(str(folder), device="cpu")):
        raise ValueError("the adapter holds no weights")
    if (folder / "tokenizer_config.json").exists():
        yield from check_companions(folder, request)
    if request.base_model is None:
        yield Result("note", "not checked: whether the adapter fits its model, as base_model is not set")
        return
    base = load_base(folder, config, weights, request)
    model = peft.get_peft_model(base, config, low_cpu_mem_usage=True)
    loaded = model.load_adapter(str(folder), "default", torch_device="cpu", low_cpu_mem_usage=True)
    yield from in_loading_info("the adapter", loaded._asdict())
    yield Result("note", f"loaded the adapter onto {type(base).__name__}")


def load_base(adapter: Path, config: Any, weights: Mapping[str, Any], request: Request, **options: Any) -> Any:
    """Of the class that AutoPeftModel chooses. An adapter may bring a head of its own, so the base is not judged."""
    import transformers

    base = Path(str(request.base_model))
    variant = (variants(base) or [None])[0]
    name = _TASKS.get(config.task_type) or (config.auto_mapping or {}).get("base_model_class", "")
    if cls := getattr(transformers, name, None):
        heads = [len(tensor) for name, tensor in weights.items() if _CLASSIFIER.fullmatch(name)]
        model, _ = load_as(cls, base, request, variant, **options, **({"num_labels": heads[0]} if heads else {}))
    else:
        model, _ = load_model(base, request, variant, **options)
    # As AutoPeftModel does for an adapter that was trained with added tokens.
    tokens = len(read_tokenizer(adapter, request)) if (adapter / "tokenizer_config.json").exists() else 0
    if tokens and tokens > len(model.get_input_embeddings().weight):
        model.resize_token_embeddings(tokens, mean_resizing=False)
    return model
