"""Write `layouts.json`, by which model-check compares tensors with a config. It takes about ten minutes.

    HF_HUB_OFFLINE=1 .venv-peers/bin/python tests/peers/learn_layouts.py

Every class of every architecture in transformers is built on the meta device, and the largest again with each size and
each number of layers changed. A key is recorded with the tensor that followed it, and only if comparing the two raises
no alarm on any of those models, nor with a switch flipped, under the library's names or under those that it saves.
"""

import copy
import importlib
import json
import os
import re
import warnings
from collections import defaultdict
from contextlib import suppress

import torch
import transformers
from transformers import CONFIG_MAPPING, initialization
from transformers.conversion_mapping import extract_weight_conversions_for_model
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.auto import modeling_auto

from releasebuild.formats.findings import Finding
from releasebuild.formats.weights.tensors.tensor import Storage, Tensor
from releasebuild.steps.model.checks.architecture import Model, contradictions
from releasebuild.steps.model.checks.layouts import TABLE, Layout
from releasebuild.steps.model.checks.tensors import layers_of

LAYERS = re.compile(r"(\w+_)?(layers?|blocks|depths?)")
ROWS = re.compile(r"(\w+_)?vocab_size|max_position_embeddings|n_positions")
WIDTH = re.compile(r"hidden_size|d_model|n_embd|dim")
INNER_WIDTH = re.compile(r"intermediate_size|d_ff|(en|de)coder_ffn_dim")
ENDING = re.compile(r"For[A-Z]\w+$|LMHeadModel$|Model$")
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
        "others": [(other, build(main, other)) for other in (default, *flipped(config))],
    }


def flipped(config):
    """With each switch turned that may add, remove or resize a weight."""
    harmless = re.compile("cache|^output_|return_|^tie_word|bias|^is_encoder_decoder|^use_timm|pretrained")
    for path, part in parts(config):
        switches = [key for key, value in part.items() if type(value) is bool and not harmless.search(key)]
        yield from (changed(config, path, {key: not part[key]}) for key in switches)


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


def stacks(shapes):
    """For each list of modules, the number of the layer that each of its tensors is in."""
    numbers = defaultdict(list)
    for name in shapes:
        for stack, number in layers_of(name):
            numbers[stack].append(number)
    return numbers


def stacks_that_followed(before, after, old, new):
    before, after = stacks(before), stacks(after)
    found = [s for s in before if set(before[s]) == set(range(old)) and set(after[s]) == set(range(new))]
    return [stack for stack in found if 2 * len(before[stack]) >= max(len(before[other]) for other in found)][:2]


def tensor_that_followed(before, after, key, part, new):
    """Of those that did, the one that other settings are least likely to change."""
    old, found = part[key], []
    has_own_width = any(re.search("embed.*(size|dim)", name) and value is None for name, value in part.items())
    for name, shape in before.items():
        if len(shape) > 2 or len(after.get(name, ())) != len(shape) or not name.endswith(".weight"):
            continue
        is_embedding = len(shape) == 2 and bool(re.search(r"emb\w*\.|wte|wpe|shared", name))
        is_inner = any(layers_of(name))
        for axis, length in enumerate(shape):
            added = length - old
            if after[name][axis] != new + added:
                continue
            if ROWS.fullmatch(key) and 0 <= added <= 8 and axis == 0 and len(shape) == 2 and not is_inner:
                found.append(((not is_embedding,), name, axis, added))
            elif added == 0 and INNER_WIDTH.fullmatch(key) and axis == 1:
                found.append(((), name, axis, added))
            elif added == 0 and WIDTH.fullmatch(key):
                if is_embedding and axis == 1 and not is_inner and not has_own_width:
                    found.append(((0, -shape[0]), name, axis, added))
                elif len(shape) == 1 and re.search("norm|ln", name, re.IGNORECASE):
                    found.append(((1, not is_inner), name, axis, added))
    return [min(found, key=lambda row: row[0])[1:]] if found else []


def propose(seen):
    config, main = seen["config"], seen["built"][seen["main"]]
    prefixes = sorted({f"{model['prefix']}." for model in seen["built"].values() if model["prefix"]})
    sizes, layers = {}, {}
    own = f"{main['prefix']}."
    if not any(name.startswith(own) for name in main["live"]):
        # The class does not say under which name it holds its base model.
        firsts = [next(iter(model["live"])) for model in seen["built"].values()]
        starts = [name.removesuffix(first) for first in firsts for name in main["live"] if name.endswith(f".{first}")]
        own = min(starts, key=len, default="")
        prefixes = sorted({*prefixes, own} - {""})
    dropped = {start for model in seen["built"].values() for start in model["dropped"]}
    prefixes = sorted({*prefixes, *(start + prefix for start in dropped for prefix in ("", *prefixes))})

    def bare(name):
        return name.removeprefix(own).removesuffix(".weight")

    for path, values, _, model in seen["changes"]:
        part = dict(parts(config))[path]
        for key, new in values.items():
            dotted, old = ".".join((*path, key)), part[key]
            if isinstance(new, list):
                [(dotted, old, new)] = [(f"{dotted}.{i}", old[i], new[i]) for i in range(len(old)) if old[i] != new[i]]
            for before, after in ((main[form], model[form]) for form in FORMS):
                if LAYERS.fullmatch(key):
                    layers |= {(dotted, bare(stack)): None for stack in stacks_that_followed(before, after, old, new)}
                else:
                    followed = tensor_that_followed(before, after, key, part, new)
                    sizes |= {(dotted, bare(name), *rest): None for name, *rest in followed}
    heads = {
        (ending[0], bare(name)): None
        for cls, model in seen["untied"].items()
        if model and (ending := re.search(r"For[A-Z]\w+$|LMHeadModel$", cls))
        for name in model["head"] or ()
    }
    partial = sorted({ending[0] for cls in seen["unbuilt"] if (ending := ENDING.search(cls))})
    is_tied = config.get("tie_word_embeddings") is not False
    return Layout(prefixes, list(sizes), list(layers), [], list(heads), partial, is_tied)


def sound_models(seen):
    config, main = seen["config"], seen["main"]
    yield from ((cls, config, model) for cls, model in seen["built"].items())
    yield from ((cls, config | {"tie_word_embeddings": False}, model) for cls, model in seen["untied"].items() if model)
    yield from ((main, other, model) for *_, other, model in seen["changes"] + seen["others"] if model)


def alarms(layout, seen, known):
    """The findings on sound models, each with the model's class."""
    for cls, config, model in sound_models(seen):
        for form in FORMS:
            tensors = {name: Tensor("F32", shape, 0, Storage(0, 0)) for name, shape in model[form].items()}
            found = contradictions(Model(config, layout.with_parts(config, known), tensors, cls))
            yield from ((cls, each) for each in found if isinstance(each, Finding))


def learn(seen):
    """The layout less what raises a false alarm, or None if nothing is left or an alarm remains."""
    layout = propose(seen)
    partial, wrong, heads = set(layout.partial), set(), layout.heads
    for cls, alarm in alarms(layout, seen, {}):
        if alarm.name in ("missing-part", "missing-embedding"):
            partial.add(ENDING.search(cls)[0])
        elif alarm.name == "missing-head":
            heads = []
        else:
            wrong.update(re.findall(r"states that (\S+) is", alarm.message))
    sizes, layers = ([row for row in rows if row[0] not in wrong] for rows in (layout.sizes, layout.layers))
    layout = layout._replace(sizes=sizes, layers=layers, heads=heads, partial=sorted(partial))
    return layout if (sizes or layers) and not any(alarms(layout, seen, {})) else None


def by_reference(layout, seen, known):
    """Name the models that are its parts, in place of their rows, so that a config may put in others."""
    for outer, config in seen["config"].items():
        if not isinstance(config, dict) or not (part := known.get(config.get("model_type"))):
            continue
        rows = {row for row in (*layout.sizes, *layout.layers) if row[0].startswith(f"{outer}.")}
        inner = [(f"{outer}.{key}", name) for key, name, *_ in (*part.sizes, *part.layers)]
        starts = {row[1].removesuffix(n) for row in rows for key, n in inner if key == row[0] and row[1].endswith(n)}
        starts -= {start + prefix for start in starts for prefix in part.prefixes}
        shorter = layout._replace(
            sizes=[row for row in layout.sizes if row not in rows],
            layers=[row for row in layout.layers if row not in rows],
            parts=[*layout.parts, *((outer, config["model_type"], start) for start in sorted(starts))],
        )
        whole = shorter.with_parts(seen["config"], known)
        if rows <= {*whole.sizes, *whole.layers} and not any(alarms(shorter, seen, known)):
            layout = shorter
    return layout


def observations():
    for model_type in sorted(CONFIG_MAPPING.keys()):
        try:
            yield model_type, observe(model_type)
        except Exception as error:
            print(f"{model_type}: no model could be built: {error!r:.80}")


def layouts(observed):
    learnt = {model_type: layout for model_type, seen in observed.items() if (layout := learn(seen))}
    print("no rule holds for:", *sorted(observed.keys() - learnt.keys()))
    # Parts are one level deep, so a model that has parts is not referred to.
    simple = {model_type: layout for model_type, layout in learnt.items() if "_config." not in str(layout)}
    for model_type in learnt.keys() - simple.keys():
        layout = by_reference(learnt[model_type], observed[model_type], simple)
        # To keep the table small, only the layers are counted of a tower that is no model of its own.
        sizes = [row for row in layout.sizes if "_config." not in row[0].removeprefix("text_config.")]
        learnt[model_type] = layout._replace(sizes=sizes)
    autos = [names for key, names in vars(modeling_auto).items() if re.fullmatch("MODEL_.*_NAMES", key)]
    wanted = {model_type for names in autos for model_type in names}
    wanted |= {model_type for layout in learnt.values() for _, model_type, _ in layout.parts}
    return {model_type: layout for model_type, layout in learnt.items() if model_type in wanted}


def write_table(known):
    sizes = sorted({row for layout in known.values() for row in layout.sizes})
    layers = sorted({row for layout in known.values() for row in layout.layers})
    groups = defaultdict(list)
    for model_type, layout in known.items():
        groups[str(layout)].append(model_type)
    rows = []
    for model_types in groups.values():
        layout = known[model_types[0]]
        numbers = {"sizes": [*map(sizes.index, layout.sizes)], "layers": [*map(layers.index, layout.layers)]}
        rows.append([" ".join(model_types), *layout._replace(**numbers)])
    about = {
        "written_by": "tests/peers/learn_layouts.py",
        "transformers": transformers.__version__,
        "columns": ["model_types", *Layout._fields],
    }
    lists = (
        f'"{name}": [\n' + ",\n".join(json.dumps(row, separators=(",", ":")) for row in each) + "\n]"
        for name, each in (("sizes", sizes), ("layers", layers), ("rows", rows))
    )
    TABLE.write_text(f"{json.dumps(about)[:-1]},\n" + ",\n".join(lists) + "}\n")
    print(f"{len(known)} architectures")


if __name__ == "__main__":
    assert os.environ.get("HF_HUB_OFFLINE"), "set HF_HUB_OFFLINE=1, as some default configs name a model on the Hub"
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    write_table(layouts(dict(observations())))
