"""Build each class of transformers on the meta device, and the largest again with sizes and switches changed."""

import copy
import importlib
import json
import re
from contextlib import suppress

import torch
from transformers import CONFIG_MAPPING, initialization
from transformers.conversion_mapping import extract_weight_conversions_for_model
from transformers.core_model_loading import revert_weight_conversion

LAYERS = re.compile(r"(\w+_)?(layers?|blocks|depths?)")
ROWS = re.compile(r"(\w+_)?vocab_size|max_position_embeddings|n_positions")
WIDTH = re.compile(r"hidden_size|d_model|n_embd|dim")
INNER_WIDTH = re.compile(r"intermediate_size|d_ff|(en|de)coder_ffn_dim")
PERIOD = re.compile(
    r"shared_layers|dense_layers|first_k|interval|period$|frequency$|every|_offset|_step$|start_index|pattern$|group_size|_layer(_id)?$"
)
FEW_LAYERS = 4
FORMS = ("saved", "live")

RESNET = {"backbone_config": {"model_type": "resnet", "out_features": ["stage4"]}, "use_timm_backbone": False}
COMPLETIONS = {
    "aya_vision": {"vision_config": {"model_type": "siglip_vision_model"}},
    "chameleon": {"vocabulary_map": {"<image>": 1}},
    "conditional_detr": RESNET,
    "detr": RESNET,
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "esm": {"vocab_size": 33, "pad_token_id": 1},
    "table-transformer": RESNET,
}
"""For the configs whose defaults make no model."""


def build(cls, config):
    """The shapes of a model's tensors, or None if the library refuses the config."""
    with suppress(Exception):
        with (
            torch.device("meta"),
            initialization.meta_device_safe_creation_ops(),
            initialization.no_tie_weights(),
            initialization.no_init_weights(),
        ):
            model = cls(cls.config_class.from_dict(cls.config_class._decode_special_floats(copy.deepcopy(config))))
        live = {name: t for name, t in model.state_dict().items() if name not in model.all_tied_weights_keys}
        # Stacks of experts are slow to take apart, and no key is compared with them.
        saved = revert_weight_conversion(model, {n: t for n, t in live.items() if "experts" not in n or t.ndim < 3})
        shapes = [{n: tuple(t.shape) for n, t in state.items() if torch.is_tensor(t)} for state in (saved, live)]
        facts = {"prefix": model.base_model_prefix, "dropped": dropped_prefixes(model), "head": head_of(model, live)}
        return dict(zip(FORMS, shapes, strict=True)) | facts
    return None


def dropped_prefixes(model):
    """What the library takes off the names of older checkpoints."""
    changes = [
        each for each in extract_weight_conversions_for_model(model) or () if getattr(each, "prefix_to_remove", "")
    ]
    return [f"{change.model_prefix}.{change.prefix_to_remove}.".lstrip(".") for change in changes]


def head_of(model, state):
    with suppress(Exception):
        head = model.get_output_embeddings()
        name = next(name for name, module in model.named_modules() if module is head) + ".weight"
        if not any(re.search(pattern, name) for pattern in model._keys_to_ignore_on_load_missing or ()):
            return [name, *revert_weight_conversion(model, {name: state[name]})]
    return None


def parts(config, path=()):
    yield path, config
    for key, value in config.items():
        if isinstance(value, dict) and ("model_type" in value or key.endswith("config")):
            yield from parts(value, (*path, key))


def changed(config, path, values):
    config = copy.deepcopy(config)
    part = dict(parts(config))[path]
    for key, count in values.items():
        if LAYERS.fullmatch(key) and type(count) is int:
            part |= {k: each[:count] for k, each in part.items() if isinstance(each, list) and len(each) == part[key]}
    part |= values
    return config


def shortened(config):
    """With few layers, which are faster to build."""
    for path, part in list(parts(config)):
        many = [
            key for key, count in part.items() if LAYERS.fullmatch(key) and type(count) is int and count > FEW_LAYERS
        ]
        config = changed(config, path, dict.fromkeys(many, FEW_LAYERS))
    return config


def architectures():
    return sorted(CONFIG_MAPPING.keys())


def observe(model_type):
    config_class = CONFIG_MAPPING[model_type]
    default = json.loads(config_class(**copy.deepcopy(COMPLETIONS.get(model_type, {}))).to_json_string())
    module = importlib.import_module(config_class.__module__.replace(".configuration_", ".modeling_"))
    classes = [getattr(module, name) for name in module.__all__ if not re.search("PreTrained|Backbone$", name)]
    classes = [cls for cls in classes if getattr(cls, "config_class", None) is config_class]
    for config in (shortened(default), default):
        if built := {cls: model for cls in classes if (model := build(cls, config)) and model["live"]}:
            break
    main = max(built, key=lambda cls: (cls.can_generate(), len(built[cls]["live"])))
    generating = [cls for cls in built if cls.can_generate() or cls.__name__.endswith("ForCausalLM")]
    return {
        "config": config,
        "main": main.__name__,
        "built": {cls.__name__: model for cls, model in built.items()},
        "unbuilt": [cls.__name__ for cls in classes if cls not in built],
        "untied": {cls.__name__: build(cls, config | {"tie_word_embeddings": False}) for cls in generating},
        "changes": [change for path, part in parts(config) for change in vary(main, config, path, part)],
        "others": [(other, build(main, other)) for other in (default, *flipped(config), *staggered(config))],
    }


def flipped(config):
    """With each switch turned that may add, remove or resize a weight."""
    harmless = re.compile("cache|^output_|return_|^tie_word|bias|^is_encoder_decoder|^use_timm|pretrained")
    for path, part in parts(config):
        switches = [key for key, value in part.items() if type(value) is bool and not harmless.search(key)]
        yield from (changed(config, path, {key: not part[key]}) for key in switches)


def staggered(config):
    """With each number changed that may set some layers apart from the others."""
    for path, part in parts(config):
        for key, value in part.items():
            if PERIOD.search(key) and type(value) in (int, type(None)):
                yield changed(config, path, {key: 3 if value == 2 else 2})


def vary(cls, config, path, part):
    def attempt(values):
        model = build(cls, new := changed(config, path, values))
        return [(path, values, new, model)] if model else []

    sizes = {}
    for at, (key, value) in enumerate(part.items()):
        if key == "depths" and isinstance(value, list) and all(type(depth) is int for depth in value):
            for stage in range(len(value)):
                yield from attempt({key: [depth + (other == stage) for other, depth in enumerate(value)]})
        elif type(value) is not int or value <= 0:
            continue
        elif LAYERS.fullmatch(key):
            yield from (value > 1 and attempt({key: value - 1})) or attempt({key: value + 1})
        elif WIDTH.fullmatch(key):
            sizes[key] = 2 * value
        elif ROWS.fullmatch(key) or INNER_WIDTH.fullmatch(key):
            sizes[key] = value + (24 + 8 * at if ROWS.fullmatch(key) else 192 * (at + 1))
    if sizes:
        yield from attempt(sizes) or (change for key in sizes for change in attempt({key: sizes[key]}))
