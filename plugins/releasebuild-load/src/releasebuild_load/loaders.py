"""The child process of `load-check`. It imports nothing of releasebuild, so any interpreter can run it.

Models are loaded onto torch's meta device. The library matches every name and shape as it always does, and keeps no
values.
"""

from __future__ import annotations

import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple

LIBRARIES = ("accelerate", "datasets", "diffusers", "peft", "torch", "transformers")
_WEIGHTS = re.compile(
    r"(model|pytorch_model|diffusion_pytorch_model)(\.(?P<a>[\w-]+))?\.(safetensors|bin)(\.index(\.(?P<b>[\w-]+))?\.json)?"
)
_TASKS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "FEATURE_EXTRACTION": "AutoModel",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}
_CLASSIFIER = re.compile(r"base_model\.model\.(score|classifier)(\.out_proj)?\.weight")
_MOST_TEXT = 600


class Result(NamedTuple):
    name: str | None
    """A finding's name, `"note"`, or None for a failure that cannot be ignored, since nothing was checked."""
    message: str
    weights: Sequence[str] = ()
    hint: str | None = None
    folder: str = "."


class Request(NamedTuple):
    trust_remote_code: bool = False
    streaming: bool = False
    base_model: str | None = None


Loader = Callable[[Path, Request], Iterator[Result]]


def examine(release: Path, request: Request) -> Iterator[Result]:
    """Load each model, pipeline and adapter below a folder, or else the folder as a dataset."""
    loaders = list(_find(release))
    if not loaders and not any(release.rglob("*.safetensors")):
        loaders = [(release, _dataset)]
    if all(load is _unknown for _, load in loaders):
        yield Result(None, "has no config.json, model_index.json or adapter_config.json, so nothing could be loaded")
        return
    for folder, load in loaders:
        for result in _attempt(load, folder, request):
            message = result.message.replace(f"{folder}/", "").replace(str(folder), "the folder")
            yield result._replace(message=message, folder=str(folder.relative_to(release)))


def _find(folder: Path, *, in_model: bool = False) -> Iterator[tuple[Path, Loader]]:
    if (folder / "model_index.json").exists():
        yield folder, _pipeline
        return
    config, has_weights = _read(folder / "config.json"), bool(_variants(folder))
    is_known = not config.keys().isdisjoint(("model_type", "auto_map", "_class_name"))
    found: list[Loader] = []
    if (folder / "adapter_config.json").exists():
        found.append(_adapter)
    if (folder / "pytorch_lora_weights.safetensors").exists():
        found.append(_pipeline_adapter)
    # Below a model lie its exports to other runtimes, and modules of sentence-transformers, each with a config.
    if (
        (is_known and has_weights)
        if in_model or found
        else (is_known or (has_weights and (folder / "config.json").exists()))
    ):
        found.append(_model)
    elif not found and any(folder.glob("*.safetensors")):
        found.append(_unknown)
    yield from ((folder, load) for load in found)
    for below in sorted(filter(Path.is_dir, folder.iterdir())):
        yield from _find(below, in_model=in_model or _model in found or (folder / "modules.json").exists())


def _read(path: Path) -> dict[str, Any]:
    """Only to choose a loader, which then says what is wrong with the file."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(document := json.loads(path.read_bytes()), dict):
            return document
    return {}


def _variants(folder: Path) -> list[str | None]:
    matches = filter(None, (_WEIGHTS.fullmatch(path.name) for path in folder.iterdir()))
    variants = {match["a"] or match["b"] for match in matches}
    return sorted((v for v in variants if not re.search(r"-\d+-of-\d+$", v or "")), key=lambda v: v or "")


def _attempt(load: Loader, folder: Path, request: Request) -> Iterator[Result]:
    try:
        yield from load(folder, request)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in LIBRARIES:
            way_out = f"pip install {error.name}, or set python to an interpreter that has it"
            yield Result(None, f"needs {error.name}, which is not installed", hint=way_out)
            return
        needs_trust = "trust_remote_code" in str(error) and not request.trust_remote_code
        hint = "if you trust its code, set trust_remote_code = true" if needs_trust else None
        yield Result("load-error", f"does not load: {_describe(error)}", hint=hint)


def _describe(error: BaseException) -> str:
    """With its cause, since datasets gives one message for every fault in the data."""
    text = f"{type(error).__name__}: {' '.join(str(error).split())}"[:_MOST_TEXT]
    return f"{text} ({_describe(error.__cause__)})" if error.__cause__ else text


def _unknown(folder: Path, request: Request) -> Iterator[Result]:
    yield Result("note", "not checked: its weights, as no config says what loads them")


def _model(folder: Path, request: Request) -> Iterator[Result]:
    config = _read(folder / "config.json")
    for variant in _variants(folder) or [None]:
        model, findings = _load_model(folder, request, variant)
        yield from findings
        yield Result("note", f"loaded {_title(model, variant)}")
    if "auto_map" in config and not request.trust_remote_code:
        yield Result("note", "not checked: its own code, as trust_remote_code is off")
    if "_class_name" not in config:
        yield from _companions(folder, request)


def _title(model: Any, variant: str | None) -> str:
    return type(model).__name__ + (f" ({variant})" if variant else "")


def _load_model(folder: Path, request: Request, variant: str | None) -> tuple[Any, list[Result]]:
    if name := _read(folder / "config.json").get("_class_name"):
        import diffusers

        return _load_as(getattr(diffusers, name, diffusers.AutoModel), folder, request, variant)
    outcomes = []
    for cls in _classes(folder, request):
        outcomes.append(outcome := _load_as(cls, folder, request, variant))
        if not outcome[1]:
            return outcome
    return min(outcomes, key=lambda outcome: sum(len(finding.weights) for finding in outcome[1]))


def _classes(folder: Path, request: Request) -> list[Any]:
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


def _load_as(cls: Any, folder: Path, request: Request, variant: str | None, **options: Any) -> tuple[Any, list[Result]]:
    if cls.__name__.startswith("AutoModel"):
        options["trust_remote_code"] = request.trust_remote_code
    if hasattr(cls, "config_class") or hasattr(cls, "_model_mapping"):
        # Without the first, transformers raises an error that names no weight.
        options |= {"ignore_mismatched_sizes": True, "use_kernels": False}
    model, info = cls.from_pretrained(folder, variant=variant, device_map="meta", output_loading_info=True, **options)
    return model, list(_in_loading_info(_title(model, variant), info))


def _in_loading_info(title: str, info: Mapping[str, Any]) -> Iterator[Result]:
    if missing := sorted(info["missing_keys"]):
        hint = "if its users never need them, list them in allow_weights"
        yield Result("missing-weights", f"lacks weights that {title} would start at random", missing, hint)
    if unexpected := sorted(info["unexpected_keys"]):
        hint = "if they are not needed, drop them, or list them in allow_weights"
        yield Result("unexpected-weights", f"has weights that {title} does not use", unexpected, hint)
    shapes = [f"{name} is {list(held)}, not {list(wanted)}" for name, held, wanted in info.get("mismatched_keys", ())]
    if shapes:
        yield Result("mismatched-weights", f"has weights that do not fit {title}", sorted(shapes))


def _companions(folder: Path, request: Request) -> Iterator[Result]:
    """What users load beside a model."""
    import transformers

    def has(*names: str) -> bool:
        return any((folder / name).exists() for name in names)

    if has("generation_config.json"):
        # A model that cannot parse it goes on without it.
        transformers.GenerationConfig.from_pretrained(folder)
    try:
        if has("tokenizer_config.json", "tokenizer.json"):
            yield from _vocabulary(
                transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=request.trust_remote_code)
            )
        if has("preprocessor_config.json", "processor_config.json"):
            # A whole processor wants a tokenizer too, which a release need not have.
            is_whole = has("tokenizer_config.json", "tokenizer.json", "processor_config.json")
            is_for_audio = "sampling_rate" in _read(folder / "preprocessor_config.json")
            name = "AutoProcessor" if is_whole else "AutoFeatureExtractor" if is_for_audio else "AutoImageProcessor"
            getattr(transformers, name).from_pretrained(folder, trust_remote_code=request.trust_remote_code)
    except ImportError as error:
        yield Result("note", f"not checked: its tokenizer or processor: {_describe(error):.200}")


def _vocabulary(tokenizer: Any) -> Iterator[Result]:
    """Without its files a tokenizer may still load, with its special tokens and one for a space."""
    if len(tokenizer) - len({*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}) <= 1:
        yield Result("missing-vocabulary", f"its {type(tokenizer).__name__} loads without a vocabulary")


def _pipeline(folder: Path, request: Request) -> Iterator[Result]:
    pipeline, findings = _load_pipeline(folder, request)
    yield from findings
    yield Result("note", f"loaded {type(pipeline).__name__}")


def _load_pipeline(folder: Path, request: Request) -> tuple[Any, list[Result]]:
    """A pipeline does not tell what its models lacked, so they are loaded first."""
    import diffusers

    models = {}
    findings: list[Result] = []
    for name, entry in diffusers.DiffusionPipeline.load_config(folder).items():
        if name.startswith("_") or not isinstance(entry, list) or not all(isinstance(part, str) for part in entry):
            continue
        home = folder / name if (folder / name).is_dir() else folder
        if len(entry) == 2 and (cls := _model_class(home, entry[0], entry[1], request)):
            for variant in _variants(home) or [None]:
                models[name], found = _load_as(cls, home, request, variant)
                findings += (each._replace(message=f"its {name} {each.message}") for each in found)
    pipeline = diffusers.DiffusionPipeline.from_pretrained(
        folder, trust_remote_code=request.trust_remote_code, **models
    )
    for component in pipeline.components.values():
        if hasattr(component, "all_special_tokens"):
            findings += _vocabulary(component)
    return pipeline, findings


def _model_class(home: Path, library: str, name: str, request: Request) -> Any:
    """The class of a component that has weights."""
    import diffusers
    import torch
    from diffusers.pipelines.pipeline_loading_utils import get_class_obj_and_candidates

    is_ours = hasattr(diffusers.pipelines, library)
    trust = request.trust_remote_code
    cls, _ = get_class_obj_and_candidates(
        library, name, {}, diffusers.pipelines, is_ours, home.name, home.parent, trust
    )
    return cls if issubclass(cls, torch.nn.Module) else None


def _adapter(folder: Path, request: Request) -> Iterator[Result]:
    import peft

    config = peft.PeftConfig.from_pretrained(str(folder))
    if not any((folder / f"adapter_model.{suffix}").exists() for suffix in ("safetensors", "bin")):
        raise FileNotFoundError("there is no adapter_model.safetensors")
    if not (weights := peft.load_peft_weights(str(folder), device="cpu")):
        raise ValueError("the adapter holds no weights")
    if (folder / "tokenizer_config.json").exists():
        yield from _companions(folder, request)
    if request.base_model is None:
        yield Result("note", "not checked: whether the adapter fits its model, as base_model is not set")
        return
    base = _base_model(Path(request.base_model), config, weights, request)
    _make_room_for_tokens(base, folder, request)
    model = peft.get_peft_model(base, config, low_cpu_mem_usage=True)
    loaded = model.load_adapter(str(folder), "default", torch_device="cpu", low_cpu_mem_usage=True)
    yield from _in_loading_info("the adapter", loaded._asdict())
    yield Result("note", f"loaded the adapter onto {type(base).__name__}")


def _base_model(base: Path, config: Any, weights: Mapping[str, Any], request: Request) -> Any:
    """Of the class that AutoPeftModel chooses. An adapter may bring a head of its own, so the base is not judged."""
    import transformers

    variant = (_variants(base) or [None])[0]
    name = _TASKS.get(config.task_type) or (config.auto_mapping or {}).get("base_model_class", "")
    if not (cls := getattr(transformers, name, None)):
        return _load_model(base, request, variant)[0]
    heads = [len(tensor) for name, tensor in weights.items() if _CLASSIFIER.fullmatch(name)]
    return _load_as(cls, base, request, variant, **({"num_labels": heads[0]} if heads else {}))[0]


def _make_room_for_tokens(base: Any, adapter: Path, request: Request) -> None:
    """As AutoPeftModel does for an adapter that was trained with added tokens."""
    import transformers

    if (adapter / "tokenizer_config.json").exists():
        tokens = len(transformers.AutoTokenizer.from_pretrained(adapter, trust_remote_code=request.trust_remote_code))
        if tokens > len(base.get_input_embeddings().weight):
            base.resize_token_embeddings(tokens, mean_resizing=False)


def _pipeline_adapter(folder: Path, request: Request) -> Iterator[Result]:
    import diffusers

    if request.base_model is None:
        import safetensors.torch

        safetensors.torch.load_file(folder / "pytorch_lora_weights.safetensors")
        yield Result("note", "not checked: whether the LoRA fits its pipeline, as base_model is not set")
        return
    pipeline, _ = _load_pipeline(Path(request.base_model), request)
    # diffusers only logs the keys that do not fit.
    diffusers.logging.add_handler(log := BufferingHandler(sys.maxsize))
    try:
        pipeline.load_lora_weights(folder, weight_name="pytorch_lora_weights.safetensors", low_cpu_mem_usage=True)
    finally:
        diffusers.logging.remove_handler(log)
    text = "\n".join(record.getMessage() for record in log.buffer if record.levelno >= logging.WARNING)
    info = {f"{kind}_keys": _logged_keys(kind, text) for kind in ("missing", "unexpected")}
    yield from _in_loading_info("the LoRA", info)
    if not any(pipeline.get_list_adapters().values()):
        raise ValueError("none of its weights is for a component of the pipeline")
    yield Result("note", f"loaded the LoRA onto {type(pipeline).__name__}")


def _logged_keys(kind: str, text: str) -> list[str]:
    return [key for keys in re.findall(rf"led to {kind} keys[^:]*: +(.+?)\.(?:\s|$)", text) for key in keys.split(", ")]


def _dataset(folder: Path, request: Request) -> Iterator[Result]:
    import datasets

    for config in datasets.get_dataset_config_names(str(folder)):
        counts = []
        for name, split in datasets.load_dataset(str(folder), config, streaming=request.streaming).items():
            count = sum(1 for _ in split.decode(False)) if request.streaming else len(split)
            counts.append(f"{name} {count:,}")
            try:
                if next(iter(split), None) is None:
                    raise ValueError(f"the split {name} has no rows")
            except ImportError as error:
                yield Result("note", f"not checked: whether {name} decodes: {_describe(error):.200}")
        yield Result("note", f"loaded the rows of {config}: {', '.join(counts)}")


if __name__ == "__main__":
    release, options, results = sys.argv[1:]
    warnings.simplefilter("ignore")
    found = [result._asdict() for result in examine(Path(release), Request(**json.loads(options)))]
    Path(results).write_text(json.dumps(found))
