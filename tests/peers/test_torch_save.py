"""Whatever real torch saves comes back with the values that torch loads."""

import argparse
import collections
import os
import random

import pytest
import torch
from safetensors.torch import load_file

from support.checkpoints import failure, use_step
from support.seed import SEED

ROUNDS = int(os.environ.get("RELEASEBUILD_TEST_ROUNDS", 60))
INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
CLASSIC = ["bool", *INTEGERS, "bfloat16", "float16", "float32", "float64", "complex64"]
FLOAT8 = [f"float8_{kind}" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")]
UNTYPED = ["uint16", "uint32", "uint64", *FLOAT8]


def random_tensor(rng, dtype):
    shape = [rng.choice([0, 1, 1, 2, 3, 3, 5, 5, 8, 17]) for _ in range(rng.randrange(5))]
    return torch.randn(shape).mul(50).to(dtype) if not dtype.is_complex else torch.randn(shape, dtype=dtype)


def random_view(rng, tensor):
    for _ in range(rng.randrange(4)):
        axes = list(range(tensor.dim()))
        kind = rng.choice(["permute", "slice", "index", "expand", "diagonal", "unfold", "conj", "neg"])
        if kind == "permute":
            tensor = tensor.permute(rng.sample(axes, len(axes)))
        elif kind == "slice" and axes:
            tensor = tensor[..., rng.randrange(3) :: rng.randrange(1, 4)]
        elif kind == "index" and axes and len(tensor):
            tensor = tensor[rng.randrange(len(tensor))]
        elif kind == "expand":
            tensor = tensor.expand(3, *tensor.shape)
        elif kind == "diagonal" and len(axes) > 1:
            tensor = tensor.diagonal()
        elif kind == "unfold" and axes and len(tensor) > 1:
            tensor = tensor.unfold(0, 2, 1)
        elif kind == "conj":
            tensor = tensor.conj()
        elif kind == "neg" and str(tensor.dtype).removeprefix("torch.") in CLASSIC[1:]:
            tensor = torch._neg_view(tensor)
    return tensor


def random_state_dict(rng, dtypes):
    state = rng.choice([dict, collections.OrderedDict, lambda: collections.defaultdict(list)])()
    bases = [random_tensor(rng, getattr(torch, rng.choice(dtypes))) for _ in range(8)]
    for number in range(rng.randrange(1, 25)):
        tensor = random_view(rng, rng.choice(bases))
        if rng.random() < 0.2:
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        if rng.random() < 0.1:
            tensor.note = "an attribute"
        state[f"layer.{number}.wéight"] = tensor
    return state


def bits(tensor):
    plain = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach().resolve_conj().resolve_neg())
    return tensor.dtype, tensor.shape, plain.reshape(-1).view(torch.uint8).tolist()


@pytest.mark.parametrize("number", range(ROUNDS))
def test_random_state_dicts(project, number):
    rng = random.Random(f"{SEED}-{number}")
    torch.manual_seed(rng.randrange(2**32))
    zipped = rng.random() < 0.6
    # torch cannot load its newer dtypes from its older format.
    value = random_state_dict(rng, CLASSIC + UNTYPED if zipped else CLASSIC)
    keys = rng.sample(["model", "state_dict", "ema.v2"], rng.randrange(3))
    for key in reversed(keys):
        value = {"epoch": 3, key: value, "args": argparse.Namespace(lr=0.1, tags={"a"}), "rng": rng.getstate()}
    options = {"max_shard_size": rng.choice([2000, 10**9]), "oversize": "own-shard"}
    if keys and rng.random() < 0.5:
        value["optimizer"] = {"state": {0: {"step": torch.ones(())}}}
        options["select"] = rng.choice([keys, ".".join(keys)])
    path = project.root / "model.pt"
    torch.save(value, path, pickle_protocol=rng.randrange(1, 6), _use_new_zipfile_serialization=zipped)

    use_step(project, "torch-zip-convert", "model.pt", **options)
    project.build("-j", "1")

    expected = torch.load(path, weights_only=False)
    for key in keys:
        expected = expected[key]
    shards = [load_file(shard) for shard in (project.root / "out").glob("*.safetensors")]
    found = {name: bits(tensor) for shard in shards for name, tensor in shard.items()}
    assert found == {name: bits(tensor) for name, tensor in expected.items()}


def save_without_data(path):
    with torch.serialization.skip_data():
        torch.save({"w": torch.ones(4)}, path)


def saving(make, **options):
    return lambda path: torch.save(make(), path, **options)


REFUSED = {
    "skip_data": save_without_data,
    "sparse": saving(lambda: {"w": torch.eye(3).to_sparse_csr()}),
    "nested": saving(lambda: {"w": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])}),
    "complex32": saving(lambda: {"w": torch.ones(2, dtype=torch.complex32)}),
    "no data": saving(lambda: dict(torch.nn.LazyLinear(3).named_parameters())),
    "whole pickled module": saving(lambda: torch.nn.Linear(2, 2), _use_new_zipfile_serialization=False),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cause", REFUSED)
def test_what_safetensors_cannot_hold(project, cause):
    REFUSED[cause](project.root / "model.pt")
    use_step(project, "torch-zip-convert", "model.pt")
    assert cause in failure(project)
