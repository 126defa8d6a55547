"""Write a small made-up dataset of turntable sequences into the current folder: `shards/` and `labels.tsv`."""

import hashlib
import io
import json
import tarfile
from itertools import product
from pathlib import Path

CATEGORIES = {"c01": "chair", "c02": "lamp", "c03": "mug"}
SHARDS = {"train": range(3), "val": range(3, 4)}
OBJECTS_PER_SHARD = 2
SEQUENCES_PER_OBJECT = 4
FRAMES = 2
CARD = """\
---
license: cc0-1.0
configs:
- config_name: default
  data_files:
  - {split: train, path: train/*.tar}
  - {split: validation, path: val/*.tar}
---
# Made-up turntable sequences
"""


def noise_image(seed: str) -> bytes:
    return b"P5 32 32 255\n" + hashlib.shake_128(seed.encode()).digest(32 * 32)


def add(tar: tarfile.TarFile, name: str, data: bytes) -> None:
    info = tarfile.TarInfo(name)
    info.size = len(data)
    tar.addfile(info, io.BytesIO(data))


def write_shard(path: Path, number: int) -> int:
    """Each shard has objects of its own, so the splits are disjoint. Returns the number of sequences."""
    objects = [f"obj{number}{index}" for index in range(OBJECTS_PER_SHARD)]
    sequences = list(product(CATEGORIES, objects, range(SEQUENCES_PER_OBJECT)))
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for category, obj, take in sequences:
            key = f"{category}_{obj}_{take}"
            for frame in range(FRAMES):
                add(tar, f"{key}.frame{frame}.pgm", noise_image(f"{key} {frame}"))
            add(tar, f"{key}.meta.json", json.dumps({"synset_id": category, "obj_id": obj}).encode())
    return len(sequences)


def main() -> None:
    for split, numbers in SHARDS.items():
        folder = Path("shards", split)
        folder.mkdir(parents=True, exist_ok=True)
        count = sum(write_shard(folder / f"{split}-{index:03}.tar", number) for index, number in enumerate(numbers))
        info = {"n_sequences": count, "frames_per_sequence": FRAMES}
        (folder / "dataset_info.json").write_text(json.dumps(info) + "\n")
    Path("shards/README.md").write_text(CARD)
    Path("labels.tsv").write_text("".join(f"{category}\t{name}\n" for category, name in CATEGORIES.items()))


if __name__ == "__main__":
    main()
