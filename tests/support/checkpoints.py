"""Make and read checkpoints for tests, with neither torch nor the code under test."""

import io
import json
import math
import pickle
import zipfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from releasebuild.formats.weights.tensors.reader import TensorReader

CASES = Path(__file__).parents[1] / "data" / "checkpoints"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


class Stored(NamedTuple):
    dtype: str
    shape: list
    data: bytes


def f32(*shape, start=0):
    return Stored("F32", list(shape), np.arange(start, start + math.prod(shape), dtype="<f4").tobytes())


def layers(count, size=100):
    return {f"layer.{number}.weight": f32(size, start=number) for number in range(count)}


def with_header(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def safetensors_file(tensors, metadata=None):
    header, data = {"__metadata__": metadata}, bytearray()
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + len(tensor.data)]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.data
    return with_header(header, bytes(data))


def write_sharded(project, folder, shards, **index):
    """Write `model-0000N-of-0000M.safetensors` for each table of tensors, and their index."""
    weight_map = {}
    for number, tensors in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        project.write(f"{folder}/{name}", safetensors_file(tensors))
        weight_map.update(dict.fromkeys(tensors, name))
    project.write(f"{folder}/model.safetensors.index.json", json.dumps({"weight_map": weight_map, **index}))
    return weight_map


def load_tensors(path):
    """The tensors of a file, or of all files in a folder, as the safetensors library reads them."""
    return {
        name: Stored(tensor["dtype"], tensor["shape"], bytes(tensor["data"]))
        for file in (sorted(path.glob("*.safetensors")) if path.is_dir() else [path])
        for name, tensor in safetensors.deserialize(file.read_bytes())
    }


def values_of(path, tensor):
    with closing(TensorReader(path.parent, lambda: None)) as reader:
        return b"".join(reader.chunks(str(path), tensor))


def use_step(project, uses, inputs="src", **options):
    """Write a spec with the one step `weights`, which writes to `out` unless it is a gate."""
    keys = {"uses": uses, "inputs": inputs, **({} if uses == "model-check" else {"output": "out"}), **options}
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items())
    project.write("release.toml", "[steps.weights]\n" + "".join(lines))


def failure(project):
    """All that a build which must fail says, hints included."""
    errors = project.build(exit=1).json["steps"]["weights"]["errors"]
    assert not any("traceback" in error for error in errors), errors
    return "\n".join(f"{error['message']}\n{error.get('hint', '')}" for error in errors)


def notes(run):
    return "\n".join(run.json["steps"]["weights"]["notes"])


class Raw(bytes):
    """Pickle instructions."""


def pickled(value):
    if isinstance(value, Raw):
        return value
    if isinstance(value, dict):
        return Raw(b"}(" + b"".join(pickled(key) + pickled(item) for key, item in value.items()) + b"u")
    if isinstance(value, tuple | list):
        return Raw(b"(" + b"".join(map(pickled, value)) + (b"t" if isinstance(value, tuple) else b"l"))
    return Raw(pickle.dumps(value, 2)[2:-1])


def named(name):
    return Raw("c{}\n{}\n".format(*name.rsplit(".", 1)).encode())


def call(name, *args):
    return Raw(named(name) + pickled(args) + b"R")


def instance(name, state):
    return Raw(named(name) + b")\x81" + pickled(state) + b"b")


def storage(key, count, *more, kind="FloatStorage"):
    return Raw(pickled(("storage", named(f"torch.{kind}"), key, "cpu", count, *more)) + b"Q")


def view(key="0", count=4, offset=0, shape=(4,), strides=(1,)):
    return call("torch._utils._rebuild_tensor_v2", storage(key, count), offset, shape, strides, False, {})


def torch_zip(value, storages=None, compression=zipfile.ZIP_STORED, **members):
    """What torch.save writes. By default its storages are "0" and "1", of four floats each."""
    storages = {"0": f32(4).data, "1": f32(4, start=4).data} if storages is None else storages
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + pickled(value) + b".")
        for name, data in {**{f"data/{key}": data for key, data in storages.items()}, **members}.items():
            archive.writestr(f"archive/{name}", data)
    return buffer.getvalue()


def torch_legacy(value, storages):
    parts = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, value, list(storages))
    floats = ((len(data) // 4).to_bytes(8, "little") + data for data in storages.values())
    return b"".join(b"\x80\x02" + pickled(part) + b"." for part in parts) + b"".join(floats)
