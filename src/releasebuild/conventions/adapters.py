"""What PEFT calls the tensors of a LoRA, and what its `adapter_config.json` means."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from releasebuild.conventions.tensor_names import PEFT_PREFIX

ROLES = {
    "lora_A.weight": "A",
    "lora_B.weight": "B",
    "lora_embedding_A": "embedding A",
    "lora_embedding_B": "embedding B",
    "lora_B.bias": "bias",
    "lora_magnitude_vector": "magnitude",
    "token_adapter.trainable_tokens_delta": "tokens",
}
"""From the end of a tensor's name to what it is for its module."""

_NAME = re.compile(rf"(.+)\.({'|'.join(map(re.escape, ROLES))})")
_WRAPPED = re.compile(r"\.(token_adapter\.base_layer|base_layer|original_module|modules_to_save)(?=\.)")
_LAYER = re.compile(r"\.(\d+)\.")

_UNDERSTOOD = {
    *("peft_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "fan_in_fan_out", "use_dora"),
    *("bias", "lora_bias", "modules_to_save", "trainable_token_indices", "init_lora_weights", "task_type"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "ensure_weight_tying"),
    # These matter only to training, or only together with a setting that is not understood.
    *("base_model_name_or_path", "revision", "auto_mapping", "inference_mode", "peft_version", "lora_dropout"),
    *("runtime_config", "megatron_core", "qalora_group_size", "loftq_config", "eva_config", "corda_config"),
    *("astra_config", "lora_ga_config"),
}
_KEEPS_THE_BASE = (True, False, "gaussian", "eva", "orthogonal", "nora")
"""Values of `init_lora_weights`. PiSSA, OLoRA, CorDA and LoftQ change the base each time that they load."""


class AdapterTensor(NamedTuple):
    target: str
    """With a role, the module that it changes. Otherwise the tensor of the base that it replaces."""
    role: str | None
    wrapper: str | None = None
    """What PEFT has put into the name of a replacement, such as `base_layer`."""


def parse_tensor_name(name: str) -> AdapterTensor | None:
    """None for a name that PEFT does not look for. The target is named as in memory, which files may not follow."""
    if (plain := name.removeprefix(PEFT_PREFIX)) == name:
        return None
    if match := _NAME.fullmatch(plain):
        return AdapterTensor(match[1], ROLES[match[2]])
    wrapper = _WRAPPED.search(plain)
    return AdapterTensor(_WRAPPED.sub("", plain), None, wrapper[1] if wrapper else None)


class LoraSettings(NamedTuple):
    """A value of the wrong type raises `TypeError` or `AttributeError`, and a bad pattern `re.error`."""

    config: Mapping[str, Any]

    @property
    def unknown(self) -> list[str]:
        """The keys whose values make the adapter something else than the base plus a product of two matrices."""
        keys = [key for key, value in self.config.items() if value and key not in _UNDERSTOOD]
        return keys + ["init_lora_weights"] * (self.config.get("init_lora_weights", True) not in _KEEPS_THE_BASE)

    def rank(self, module: str) -> Any:
        return self._by_pattern("rank_pattern", module, self.config.get("r", 8))

    def scale(self, module: str) -> float:
        alpha, rank = self._by_pattern("alpha_pattern", module, self.config.get("lora_alpha", 8)), self.rank(module)
        if not math.isfinite(alpha):
            raise TypeError(f"lora_alpha is {alpha}")
        return float(alpha / (math.sqrt(rank) if self.config.get("use_rslora") else rank))

    def _by_pattern(self, key: str, module: str, default: object) -> Any:
        patterns = (self.config.get(key) or {}).items()
        return next((value for pattern, value in patterns if re.match(rf"(.*\.)?({pattern})$", module)), default)

    def targets(self, module: str) -> bool:
        """Whether PEFT gives the module a LoRA. It ignores the adapter's tensors for any other."""
        wanted, layers = self.config.get("target_modules"), self.config.get("layers_to_transform")
        if _is_among(module, self.config.get("exclude_modules") or []) or self.copies(module):
            return False
        if wanted in (None, "all-linear"):
            return True
        if isinstance(wanted, str) or layers in (None, []) or module in wanted:
            return _is_among(module, wanted)
        layers = layers if isinstance(layers, list) else [layers]
        return _is_among(module, wanted) and any(int(number) in layers for number in _LAYER.findall(module))

    def copies(self, name: str) -> bool:
        """Whether it lies in one of the `modules_to_save`. PEFT trains a copy of those, which is tied to nothing."""
        return any(f".{module}." in f".{name}." for module in self.config.get("modules_to_save") or ())

    def token_rows(self, module: str) -> tuple[int, ...]:
        rows = self.config.get("trainable_token_indices") or []
        if isinstance(rows, dict):
            rows = next((listed for key, listed in rows.items() if module.endswith(key)), [])
        return tuple(rows)


def _is_among(module: str, wanted: str | list[str]) -> bool:
    if isinstance(wanted, str):
        return bool(re.fullmatch(wanted, module))
    return any(f".{module}".endswith(f".{name}") for name in wanted)
