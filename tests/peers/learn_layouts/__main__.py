"""Write `layouts.json`, by which model-check compares tensors with a config. It takes about twenty minutes.

    HF_HUB_OFFLINE=1 PYTHONPATH=tests .venv-peers/bin/python tests/peers/learn_layouts

Every architecture of transformers and diffusers is built on the meta device, and again with each size and each number
of layers changed. A key is recorded with the tensor that followed it, and only if comparing the two raises no alarm on
any of those models, nor with a switch flipped, under the library's names or under those that it saves.
"""

import json
import os
import re
import warnings
from collections import defaultdict

import diffusers
import observe_diffusers
import observe_transformers
import propose
import transformers
from transformers.models.auto import modeling_auto

from releasebuild.conventions.architectures.layouts import TABLE, ModelLayout
from support.known_models import contradictions, known_model


def models(layout, seen, known):
    for cls, config, model in propose.sound_models(seen):
        for shapes in [model["live"]] + [model["saved"]] * (model["saved"] != model["live"]):
            yield known_model(config, layout.with_parts(config, known), shapes, cls)


def alarms(layout, seen, known):
    """The findings on sound models, each with the model's class."""
    for model in models(layout, seen, known):
        yield from ((model.loaded_as, each) for each in contradictions(model))


def learn(layout, seen):
    """The layout less what raises a false alarm, or None if nothing is left or an alarm remains."""
    # Without the config, since another may not tell these layers apart.
    layout = layout._replace(
        uneven=sorted({odd.module for model in models(layout, seen, {}) for odd in model.odd_tensors({})})
    )
    partial, wrong, heads, norms = set(layout.partial), set(), layout.heads, layout.norms
    for cls, alarm in alarms(layout, seen, {}):
        if alarm.rule in ("missing-part", "missing-embedding"):
            partial.add(propose.ENDING.search(cls)[0])
        elif alarm.rule == "missing-tensor":
            norms = [norm for norm in norms if norm not in re.split(",? ", alarm.message)]
        elif alarm.rule == "missing-head":
            heads = []
        else:
            wrong.update(re.findall(r"states that (\S+) is", alarm.message))
    sizes, layers = ([row for row in rows if row[0] not in wrong] for rows in (layout.sizes, layout.layers))
    layout = layout._replace(sizes=sizes, layers=layers, heads=heads, partial=sorted(partial), norms=norms)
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


def observations(library):
    for name in library.architectures():
        try:
            yield name, library.observe(name)
        except Exception as error:
            print(f"{name}: no model could be built: {error!r:.80}")


def learn_all(observed, proposal):
    learnt = {name: layout for name, seen in observed.items() if (layout := learn(proposal(seen), seen))}
    print("no rule holds for:", *sorted(observed.keys() - learnt.keys()))
    return learnt


def transformers_layouts(observed):
    learnt = learn_all(observed, propose.for_transformers)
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
        "written_by": "tests/peers/learn_layouts",
        "transformers": transformers.__version__,
        "diffusers": diffusers.__version__,
        "columns": ["model_types", *ModelLayout._fields],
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
    diffusers.logging.set_verbosity_error()
    write_table(
        transformers_layouts(dict(observations(observe_transformers)))
        | learn_all(dict(observations(observe_diffusers)), propose.for_diffusers)
    )
