"""Runs one model on fixed inputs, in float32, so that two models differ only by their weights and settings."""

import gc
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from releasebuild.loaders.models import load_base, load_model, variants
from releasebuild.loaders.protocol import Request

Tensors = Mapping[str, Any]

_SEEDED_LENGTH = 256
"""Positional settings show only some way into a text."""
_BOOKKEEPING = {"dtype", "torch_dtype", "transformers_version", "_name_or_path", "use_cache", "architectures"}
_ADAPTER_BOOKKEEPING = {"base_model_name_or_path", "revision", "peft_version", "inference_mode", "auto_mapping"}


class Run(NamedTuple):
    outputs: Mapping[str, Sequence[Any]]
    """By name, a tensor for each input."""
    settings: Mapping[str, Any]


class Fingerprint(NamedTuple):
    """What is kept of a weight once its model has left the memory."""

    shape: tuple[int, ...]
    checksum: int
    sample: Any


def fingerprints(model: Any) -> dict[str, Fingerprint]:
    flat = ((name, tensor.shape, tensor.flatten()) for name, tensor in model.state_dict().items())
    return {
        name: Fingerprint(shape, int(values.view(torch.int32).sum()), values[:: len(values) // 4096 | 1].cpu().clone())
        for name, shape, values in flat
        if values.dtype == torch.float32 and len(values)
    }


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").exists()


def load(folder: Path, request: Request, dtype: Any = torch.float32, **options: Any) -> Any:
    if _is_large(folder) or (request.base_model and _is_large(Path(request.base_model))):
        gc.collect()  # the model before this one has cycles, and both may not fit
    torch.manual_seed(0)  # so a weight that both models lack starts equal in both
    options |= {"device_map": request.device, "dtype": dtype}
    if not is_adapter(folder):
        return load_model(folder, request, (variants(folder) or [None])[0], **options)[0].eval()
    import peft

    config, weights = peft.PeftConfig.from_pretrained(str(folder)), peft.load_peft_weights(str(folder), device="cpu")
    return peft.PeftModel.from_pretrained(load_base(folder, config, weights, request, **options), str(folder)).eval()


def _is_large(folder: Path) -> bool:
    return sum(path.stat().st_size for path in folder.iterdir()) > 10**7


def stored_dtype(folder: Path) -> Any:
    """The least precise type of 16 bits or more in its weight files."""
    variant = (variants(folder) or [None])[0]
    files = list(folder.glob("*model*.safetensors")) or list(folder.glob("*model*.bin"))
    others = [f".{other}" for other in variants(folder) if other and other != variant]
    found = {
        tensor.dtype
        for file in files
        if not any(other in file.name for other in others)
        for tensor in transformers.modeling_utils.load_state_dict(str(file), map_location="meta").values()
    }
    return coarsest(*found)


def coarsest(*dtypes: Any) -> Any:
    return next((dtype for dtype in (torch.bfloat16, torch.float16) if dtype in dtypes), torch.float32)


def rounded(model: Any, dtype: Any, *, merge: bool) -> Any:
    """As an honest export to that type leaves it. With `merge`, an adapter first goes into its base."""
    if merge and hasattr(model, "merge_and_unload"):
        _untie(model)  # or the change to one side of a tied pair would reach the other
        model = model.merge_and_unload()
    for name, tensor in model.state_dict().items():
        if tensor.dtype == torch.float32 and (".default" in name or not hasattr(model, "active_peft_config")):
            tensor.copy_(tensor.to(dtype))
    return model


def _untie(model: Any) -> None:
    seen = set()
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if id(parameter) in seen:
                setattr(module, name, torch.nn.Parameter(parameter.clone(), requires_grad=False))
            seen.add(id(parameter))


def context_length(model: Any) -> int:
    config = model.config.get_text_config(decoder=True)
    limits = (getattr(config, key, None) for key in ("max_position_embeddings", "max_target_positions"))
    # RoBERTa's positions start at 2.
    return min((limit - 2 for limit in limits if isinstance(limit, int) and limit > 2), default=1 << 20)


def make_inputs(model: Any, prompts: Sequence[Sequence[int]], *, seeded: bool = True) -> list[Tensors]:
    """One set of arguments for each prompt's ids, and one with seeded ids. Images and sound are always seeded."""
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    generator, config = torch.Generator().manual_seed(0), model.config
    takes = inspect.signature(model.forward).parameters
    media = dict(_seeded_media(config, takes, generator))
    # Where an input of its own holds a sound or an image, the text is the decoder's.
    names = [name for name in ("input_ids", "decoder_input_ids") if name in takes]
    names = [name for name in names if name == "input_ids" or config.is_encoder_decoder]
    text = config.get_text_config(decoder=True)
    if not names or not getattr(text, "vocab_size", None):
        return [media]
    texts = [list(ids) for ids in prompts if ids]
    if seeded:
        length = min(_SEEDED_LENGTH, context_length(model))
        ids = torch.randint(text.vocab_size, (length,), generator=generator).tolist()
        ends = getattr(text, "eos_token_id", None)
        # Some classifiers read the last token, and want it to be the end of the text.
        texts = [each[:length] for each in texts] + [
            [*ids[:-1], ends] if isinstance(ends, int) and ends < text.vocab_size else ids
        ]
    return [media | {name: torch.tensor([ids]) for name in names} for ids in texts]


def _seeded_media(config: Any, takes: Mapping[str, Any], generator: Any) -> Iterator[tuple[str, Any]]:
    part = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    size = getattr(part, "image_size", None) or 224
    shapes = {
        "pixel_values": (getattr(part, "num_channels", 3), *(size if isinstance(size, list | tuple) else (size, size))),
        "input_features": (getattr(part, "num_mel_bins", 80), 2 * getattr(part, "max_source_positions", 1500)),
        "input_values": (4000,),
    }
    for name, shape in shapes.items():
        if name in takes and (name == "pixel_values" or "input_ids" not in takes):
            yield name, torch.randn(1, *shape, generator=generator)


def run(model: Any, inputs: Sequence[Tensors]) -> Run:
    outputs: dict[str, list[Any]] = {}
    for arguments in inputs:
        moved = {k: v.to(model.device, model.dtype if v.is_floating_point() else None) for k, v in arguments.items()}
        torch.manual_seed(0)  # a few models mask their input at random
        for name, value in _forward(model, moved).items():
            if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel():
                outputs.setdefault(name, []).append(value.float().cpu())
    settings = dict(_flatten(model.config.to_dict(), _BOOKKEEPING))
    if adapter := getattr(model, "active_peft_config", None):
        settings |= _flatten(adapter.to_dict(), _ADAPTER_BOOKKEEPING)
    return Run(outputs, settings)


def _forward(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """A chat model takes an image only where the text has room for it, so its image encoder runs alone."""
    more = {}
    if hasattr(model.config, "image_token_id") and (pixels := arguments.pop("pixel_values", None)) is not None:
        with suppress(Exception):  # there is none, or it needs more than pixels
            features = model.get_image_features(pixels)
            more["image features"] = getattr(features, "pooler_output", features)[0]
    return {**model(**arguments, return_dict=True), **more}


def _flatten(settings: Mapping[str, Any], left_out: set[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, left_out, f"{prefix}{key}.")
        elif key not in left_out:
            yield f"{prefix}{key}", sorted(value) if isinstance(value, set) else value
