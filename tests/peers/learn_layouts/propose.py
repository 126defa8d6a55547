"""From what was observed of an architecture, the rules that may hold for it."""

import re
from collections import defaultdict

import observe_diffusers
from observe_transformers import FORMS, INNER_WIDTH, LAYERS, ROWS, WIDTH, parts

from releasebuild.conventions.architectures.known_model import KnownModel
from releasebuild.conventions.architectures.layers import layers_of
from releasebuild.conventions.architectures.layouts import ModelLayout

ENDING = re.compile(r"For[A-Z]\w+$|LMHeadModel$|Model$")
NORM = re.compile(r"norm|(^|[._])ln([._]|$)", re.IGNORECASE)
HARMLESS_WORDS = re.compile("^_|model_type|version|dtype|act(ivation)?(_f\\w*)?$|^summary_|^feed_forward_proj$")
UNUSED = re.compile("vis(ion|ual)|audio|tower|head|pool|predict|classif")
"""Published models leave out what their task does not reach."""


def sound_models(seen):
    config, main = seen["config"], seen["main"]
    yield from ((cls, config, model) for cls, model in seen["built"].items())
    yield from ((cls, config | {"tie_word_embeddings": False}, model) for cls, model in seen["untied"].items() if model)
    yield from ((main, other, model) for *_, other, model in seen["changes"] + seen["others"] if model)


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


def norms(seen, bare):
    """Those that no switch takes away. A word in the config could, or another model as a part, and none was tried."""
    for key, value in seen["config"].items():
        is_word = isinstance(value, str) and not HARMLESS_WORDS.search(key)
        if is_word or (value is None and NORM.search(key)) or len(list(parts(seen["config"]))) > 1:
            return []
    models = [model for cls, _, model in sound_models(seen) if cls == seen["main"] or cls.endswith("Model")]
    main = seen["built"][seen["main"]]
    return [
        bare(name)
        for name, shape in main["live"].items()
        if len(shape) == 1 and name.endswith(".weight") and NORM.search(name) and not any(layers_of(name))
        if not UNUSED.search(name)
        if all(
            any(f".{each}".endswith(f".{bare(name)}.weight") for each in model[form])
            for model in models
            for form in FORMS
        )
    ]


def for_transformers(seen):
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
    return ModelLayout(prefixes, list(sizes), list(layers), [], list(heads), partial, is_tied, norms(seen, bare), [])


def for_diffusers(seen):
    """Of the matrices that followed a key under every config, one outside the lists, or else the first and the last."""
    config, before = seen["config"], seen["built"][""]["live"]
    sizes, layers = [], []
    for _, values, _, model in seen["changes"]:
        [(key, new)], after = values.items(), model["live"]
        old, dotted = config[key], key
        if isinstance(new, list):
            # Which tensor follows a later entry depends on the length of the list.
            old, new, dotted = old[0], new[0], f"{key}.0"
        if type(old) is not int or old == new:
            continue
        if observe_diffusers.LAYERS.fullmatch(key):
            layers += ((key, stack) for stack in stacks_that_followed(before, after, old, new))
            continue
        stated = [
            (KnownModel(other, None, {}, {}).stated(dotted), each["live"]) for _, other, each in sound_models(seen)
        ]
        rows = [
            (dotted, name.removesuffix(".weight"), axis, 0)
            for name, shape in before.items()
            for axis in range(2)
            if name.endswith(".weight") and len(shape) > 1 and name in after
            # What a later number stands for depends on the lengths of lists.
            if not any(number for _, number in layers_of(name))
            if all(count is None or name not in held or held[name][axis] == count for count, held in stated)
        ]
        outside = [row for row in rows if not any(layers_of(f"{row[1]}."))]
        sizes += outside[:1] or ([] if dotted != key else dict.fromkeys(rows[:1] + rows[-1:]))
    return ModelLayout([], sizes, layers, [], [], [], True, [], [])
