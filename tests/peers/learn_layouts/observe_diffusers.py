"""Build each model of diffusers on the meta device, and again with each number and each switch changed."""

import inspect
import json
import re
from contextlib import suppress

import diffusers
import torch

LAYERS = re.compile(r"(\w+_)?(layers|blocks|depth)|layers_per_block")
FEW_LAYERS = 2
NO_WEIGHTS = re.compile("^sample_|^rope_|theta|dropout|eps$|_groups$")

BLOCKS = {"block_out_channels": [64, 128]}
COMPLETIONS = {
    "AutoencoderKL": BLOCKS
    | {
        f"{way.lower()}_block_types": [f"{way}{part}Block2D"] * 2
        for way, part in (("Down", "Encoder"), ("Up", "Decoder"))
    },
}
"""For the configs whose defaults make no model, or one unlike those in use."""


def build(cls, config):
    with suppress(Exception), torch.device("meta"):
        shapes = {name: tuple(tensor.shape) for name, tensor in cls(**config).state_dict().items()}
        return {"saved": shapes, "live": shapes}
    return None


def other_values(key, parameter, value):
    """Each in turn, until the library accepts one."""
    if type(value) is bool:
        return [not value]
    if type(value) is int:
        return [value + 1] if LAYERS.fullmatch(key) else [2 * value or 2, value + 1]
    if value is None and re.match(r"(typing\.Optional\[)?int\b", str(parameter.annotation)):
        return [1 if LAYERS.fullmatch(key) else 96]
    return []


def observe(name):
    cls = getattr(diffusers.models, name)
    parameters = dict(list(inspect.signature(cls.__init__).parameters.items())[1:])
    default = {key: each.default for key, each in parameters.items() if each.default is not each.empty}
    default = json.loads(json.dumps(default)) | COMPLETIONS.get(name, {})
    many = [
        key for key, value in default.items() if LAYERS.fullmatch(key) and type(value) is int and value > FEW_LAYERS
    ]
    config = default | dict.fromkeys(many, FEW_LAYERS)
    if not (main := build(cls, config)):
        raise ValueError("the defaults make no model")
    changes = []
    for key, value in config.items():
        attempts = [[{key: new} for new in other_values(key, parameters[key], value)]]
        if isinstance(value, list) and key.endswith("channels") and all(type(each) is int for each in value):
            attempts = [[{key: [*value[:at], 2 * value[at], *value[at + 1 :]]}] for at in range(len(value))]
        for attempt in () if NO_WEIGHTS.search(key) else attempts:
            built = (((), values, config | values, build(cls, config | values)) for values in attempt)
            changes += filter(None, [next((change for change in built if change[-1]), None)])
    others = [(default, build(cls, default))] if many else []
    return {"config": config, "main": "", "built": {"": main}, "untied": {}, "changes": changes, "others": others}


def architectures():
    found = (getattr(diffusers.models, name) for name in diffusers.models.__all__)
    return sorted(cls.__name__ for cls in found if isinstance(cls, type) and issubclass(cls, diffusers.ModelMixin))
