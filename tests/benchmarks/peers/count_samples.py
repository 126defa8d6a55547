"""Count each split's samples, extensions, categories and objects with tarfile, and hash the shards."""

import hashlib
import json
import tarfile
from collections import Counter
from pathlib import Path

splits, sums = {}, []
for path in sorted(Path("shards").glob("*/*.tar")):
    empty = {"n_samples": 0, "extensions": Counter(), "categories": Counter(), "objects": set()}
    split, last_key = splits.setdefault(path.parent.name, empty), None
    with tarfile.open(path) as tar:
        for member in tar:
            key, _, extension = member.name.partition(".")
            split["n_samples"] += key != last_key
            split["extensions"][extension] += member.size
            last_key = key
            if extension == "json":
                metadata = json.load(tar.extractfile(member))
                split["categories"][metadata["category"]] += 1
                split["objects"].add((metadata["category"], metadata["object"]))
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    sums.append(f"{digest.hexdigest()}  {path}\n")

Path("out").mkdir()
Path("out/stats.json").write_text(json.dumps({"splits": splits}, default=sorted))
Path("out/SHA256SUMS").write_text("".join(sums))
