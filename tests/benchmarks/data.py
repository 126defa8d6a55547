"""The benchmark's data, the same on every run."""

import io
import json
import random
import shutil
import sysconfig
import tarfile
from pathlib import Path

import torch


def weights(size, tensors):
    """A state dict of about so many bytes: bf16 from a normal distribution, as in a trained model."""
    torch.manual_seed(0)
    columns = min(2048, size // tensors // 2)
    shape = size // tensors // 2 // columns, columns
    return {f"layers.{n}.weight": torch.empty(shape).normal_(std=0.02).bfloat16() for n in range(tensors)}


def write_shards(folder, shards, samples, image_size=9700):
    """Samples of an image, a label and metadata. With the default size, 40,000 of them take 0.5 GB."""
    rng = random.Random(0)
    for shard in range(shards):
        path = Path(folder, "val" if shard % 10 == 9 else "train", f"{shard:06}.tar")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
            for number in range(shard * samples // shards, (shard + 1) * samples // shards):
                category = rng.randrange(100)
                metadata = {"category": f"n{category:04}", "object": f"{shard}-{number % 4}", "width": 224}
                members = {
                    "jpg": rng.randbytes(rng.randint(image_size // 2, image_size * 3 // 2)),
                    "cls": b"%d" % category,
                    "json": json.dumps(metadata).encode(),
                }
                for extension, content in members.items():
                    info = tarfile.TarInfo(f"{number:08}.{extension}")
                    info.size = len(content)
                    tar.addfile(info, io.BytesIO(content))


def write_files(folder, count):
    """Small files, a hundred to a folder."""
    for number in range(count):
        path = Path(folder, f"{number // 100:04}", f"{number:06}.txt")
        if number % 100 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"file {number}\n" * 20)


def write_text(folder):
    """Prose and code: the sources of Python's standard library."""
    ignore = shutil.ignore_patterns("site-packages", "test", "lib-dynload", "config-*", "ensurepip", "__pycache__")
    shutil.copytree(sysconfig.get_path("stdlib"), folder, ignore=ignore)


def write_json(folder):
    """Annotations, as one indented document and as lines."""
    rng = random.Random(0)
    words = Path(json.__file__).read_text().split()
    records = [
        {"id": n, "caption": " ".join(rng.choices(words, k=12)), "box": [round(rng.random(), 4) for _ in range(4)]}
        for n in range(60_000)
    ]
    Path(folder).mkdir()
    Path(folder, "annotations.json").write_text(json.dumps(records, indent=2))
    Path(folder, "annotations.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
