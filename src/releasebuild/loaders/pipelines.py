"""Loads a pipeline of diffusers, and a LoRA onto one."""

import logging
import re
import sys
from collections.abc import Iterator
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from releasebuild.loaders.models import check_vocabulary, in_loading_info, load_as, variants
from releasebuild.loaders.protocol import Request, Result


def check_pipeline(folder: Path, request: Request) -> Iterator[Result]:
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
            for variant in variants(home) or [None]:
                models[name], found = load_as(cls, home, request, variant)
                findings += (each._replace(message=f"its {name} {each.message}") for each in found)
    pipeline = diffusers.DiffusionPipeline.from_pretrained(
        folder, trust_remote_code=request.trust_remote_code, **models
    )
    for component in pipeline.components.values():
        if hasattr(component, "all_special_tokens"):
            findings += check_vocabulary(component)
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


def check_pipeline_adapter(folder: Path, request: Request) -> Iterator[Result]:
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
    yield from in_loading_info("the LoRA", info)
    if not any(pipeline.get_list_adapters().values()):
        raise ValueError("none of its weights is for a component of the pipeline")
    yield Result("note", f"loaded the LoRA onto {type(pipeline).__name__}")


def _logged_keys(kind: str, text: str) -> list[str]:
    return [key for keys in re.findall(rf"led to {kind} keys[^:]*: +(.+?)\.(?:\s|$)", text) for key in keys.split(", ")]
