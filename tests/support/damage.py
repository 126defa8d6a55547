"""Ways to damage a saved model. Each takes its folder and a random generator, and returns False if it does not apply.

They know nothing of what the gates look for, and some leave a model that still loads.
"""

import json
import math
import re

from support.checkpoints import Stored, f32, load_tensors, safetensors_file

DAMAGES = {}


def damage(function):
    DAMAGES[function.__name__] = function
    return function


def to_weights(function):
    def apply(folder, random):
        path = random.choice(sorted(folder.rglob("*.safetensors")))
        tensors = dict(sorted(load_tensors(path).items()))
        changed = function(tensors, random)
        path.write_bytes(safetensors_file(changed, {"format": "pt"}))
        return changed != tensors

    DAMAGES[function.__name__] = apply
    return function


def without(tensors, pattern):
    return {name: tensor for name, tensor in tensors.items() if not re.search(pattern, name)}


def matrices(tensors):
    return [name for name, tensor in tensors.items() if len(tensor.shape) > 1 and tensor.shape[0] > 1]


def halved(tensor):
    return f32(tensor.shape[0] // 2, *tensor.shape[1:], start=1)


@to_weights
def drop_a_tensor(tensors, random):
    return without(tensors, f"^{re.escape(random.choice(list(tensors)))}$")


@to_weights
def drop_a_layer(tensors, random):
    layers = sorted({match[0] for name in tensors if (match := re.match(r".*?\.\d+\.", name))})
    return without(tensors, f"^{re.escape(random.choice(layers))}")


@to_weights
def drop_the_head(tensors, random):
    return without(tensors, r"^(\w+\.)?(lm_head|embed_out|classifier|qa_outputs)\.")


@to_weights
def add_a_tensor(tensors, random):
    return tensors | {random.choice(["v_head.weight", "rotary_emb.inv_freq", "embeddings.position_ids"]): f32(4)}


@to_weights
def wrap_the_names(tensors, random):
    prefix = random.choice(["_orig_mod.", "module.", "net.", "model."])
    return {prefix + name: tensor for name, tensor in tensors.items()}


@to_weights
def wrap_the_layers(tensors, random):
    wrapper = random.choice(["_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_orig_mod"])
    return {re.sub(r"(\.\d+\.)", rf"\1{wrapper}.", name, count=1): tensor for name, tensor in tensors.items()}


@to_weights
def leave_ungathered(tensors, random):
    least = random.choice([0, 20])
    return {name: Stored("F32", [0], b"") if math.prod(t.shape) > least else t for name, t in tensors.items()}


@to_weights
def keep_one_rank(tensors, random):
    return tensors | {name: halved(tensors[name]) for name in matrices(tensors)}


@to_weights
def reshape_a_matrix(tensors, random):
    name = random.choice(matrices(tensors))
    return tensors | {name: halved(tensors[name])}


@to_weights
def zero_a_tensor(tensors, random):
    name = random.choice(list(tensors))
    return tensors | {name: tensors[name]._replace(data=bytes(len(tensors[name].data)))}


@damage
def cut_the_weights(folder, random):
    path = random.choice(sorted(folder.rglob("*.safetensors")))
    path.write_bytes(path.read_bytes()[: random.randrange(path.stat().st_size)])
    return True


def change_a_number(folder, random, pattern):
    path = random.choice(
        sorted(path for path in folder.rglob("*config.json") if path.stem in ("config", "adapter_config"))
    )
    text = path.read_text()
    if not (numbers := list(re.finditer(rf'"(?:{pattern})": ([1-9]\d*)\b(?!\.)', text))):
        return False
    number = random.choice(numbers)
    value = random.choice([int(number[1]) * 2, int(number[1]) + 2, max(1, int(number[1]) // 2)])
    path.write_text(text[: number.start(1)] + str(value) + text[number.end(1) :])
    return value != int(number[1])


@damage
def change_the_layers(folder, random):
    return change_a_number(folder, random, r"\w*layers?\w*")


@damage
def change_a_size(folder, random):
    return change_a_number(folder, random, r"\w*(?:size|dim|d_model|d_ff|n_embd|positions|embeddings)|r")


@damage
def flip_the_tie(folder, random):
    path = folder / "config.json"
    if not path.exists():
        return False
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"tie_word_embeddings": not config.get("tie_word_embeddings")}))
    return True


@damage
def spoil_a_config(folder, random):
    path = random.choice(sorted(folder.rglob("*.json")))
    text = path.read_text()
    path.write_bytes(random.choice([text.encode("utf-8-sig"), text.encode("utf-16"), text[: len(text) // 2].encode()]))
    return True


@damage
def lose_a_file(folder, random):
    random.choice(sorted(path for path in folder.rglob("*.*") if path.suffix != ".md")).unlink()
    return True
