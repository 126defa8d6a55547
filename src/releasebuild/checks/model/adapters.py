"""What can be told of an adapter without its base model."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from releasebuild.api.wording import listing
from releasebuild.checks.model import rules
from releasebuild.checks.model.folder import Folder, Weights
from releasebuild.checks.model.tensors import PLAIN_FLOATS, WRAPPERS
from releasebuild.conventions.weight_files import ADAPTER, SAFETENSORS
from releasebuild.formats.findings import Finding

ADAPTER_CONFIG = "adapter_config.json"

_PEFT_PREFIX = "base_model.model."
_LORA_PAIRS = {"lora_A": "lora_B", "lora_down": "lora_up", "lora.down": "lora.up"}
_OTHER_HALF = _LORA_PAIRS | {second: first for first, second in _LORA_PAIRS.items()}
_LORA_HALF = re.compile(rf"({'|'.join(map(re.escape, _OTHER_HALF))})(?=\.weight$)")


def broken_adapter(folder: Folder) -> Iterator[Finding]:
    config = folder.table(ADAPTER_CONFIG)
    has_weights = not {f"{ADAPTER}.{SAFETENSORS}", f"{ADAPTER}.bin"}.isdisjoint(folder.names)
    if "peft_type" in config and not has_weights:
        message = f"has no {ADAPTER}.{SAFETENSORS} beside it, and PEFT reads no other name, shard or variant"
        yield rules.MISSING_COMPONENT(message, folder.file(ADAPTER_CONFIG))
    for weights in folder.checkpoints:
        if posixpath.basename(weights.source.name) != f"{ADAPTER}.{SAFETENSORS}":
            continue
        # Where it is the only input of its folder, the step was not asked about the rest.
        if ADAPTER_CONFIG not in folder.names and len(folder.names) > 1:
            yield rules.MISSING_COMPONENT(f"has no {ADAPTER_CONFIG} beside it, which PEFT needs", weights.file)
        ranks = {
            tensor.shape[0]
            for name, tensor in weights.tensors.items()
            if name.endswith(".lora_A.weight") and len(tensor.shape) > 1 and tensor.dtype in PLAIN_FLOATS
        }
        is_uniform = config.get("peft_type") == "LORA" and not any(
            map(config.get, ("rank_pattern", "target_parameters"))
        )
        if ranks and is_uniform and type(stated := config.get("r")) is int and stated not in ranks:
            message = f"has matrices of rank {min(ranks)}, but {ADAPTER_CONFIG} states that r is {stated}"
            yield rules.SHAPE_MISMATCH(message, weights.file, "the config may be another adapter's")
        if config.get("peft_type") == "LORA" and (unequal := _unequal_ranks(weights)):
            message = f"has a lora_B of another rank than its lora_A: {listing(unequal, 3)}"
            yield rules.SHAPE_MISMATCH(message, weights.file, "the weights may be one part of a sharded adapter")
        yield from (found._replace(file=weights.file) for found in _adapter_names(weights.tensors, config))


def _unequal_ranks(weights: Weights) -> list[str]:
    matrices = {name: t.shape for name, t in weights.tensors.items() if len(t.shape) == 2 and t.dtype in PLAIN_FLOATS}
    return [
        name
        for name, (_, rank) in matrices.items()
        if name.endswith(".lora_B.weight") and matrices.get(name.replace(".lora_B.", ".lora_A."), [rank])[0] != rank
    ]


def _adapter_names(names: Collection[str], config: Mapping[str, Any]) -> Iterator[Finding]:
    """Only warnings, as the base model is not at hand: it may have such a part, or lack the modules to save."""
    wrapped = [name for name in names if _PEFT_PREFIX in name[1:] and not any(each in name for each in WRAPPERS)]
    if wrapped:
        hint = "PEFT would load none of these; the model may have been wrapped twice, so try rename"
        yield rules.FOREIGN_NAMES(f"has names with a prefix before {_PEFT_PREFIX!r}: {listing(wrapped, 3)}", hint=hint)
    modules = list(map(str, saved)) if isinstance(saved := config.get("modules_to_save"), list) else []
    if modules and not any(f"{module}." in name for module in modules for name in names):
        message = f"has none of the modules_to_save of {ADAPTER_CONFIG}: {listing(modules)}"
        yield rules.MISSING_PART(message, hint="PEFT fails on one that the base model has")


def half_loras(weights: Weights) -> Iterator[Finding]:
    """Where most modules have both matrices. Some methods share one between all modules, or never save it."""
    others = {
        _LORA_HALF.sub(lambda half: _OTHER_HALF[half[0]], name) for name in weights.tensors if _LORA_HALF.search(name)
    }
    if (lacking := sorted(others - weights.tensors.keys())) and 2 * len(lacking) < len(others):
        yield rules.MISSING_TENSOR(f"has one of a LoRA's two matrices, but lacks {listing(lacking, 5)}", weights.file)
