"""Pack the files in `source` into shuffled shards with webdataset, then hash the shards on every core."""

import hashlib
import os
import random
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import webdataset

if sys.argv[1:] == ["imports"]:
    sys.exit()

samples = defaultdict(list)
for folder, _, names in os.walk("source"):
    for name in sorted(names):
        stem, _, extension = name.partition(".")
        samples[f"{folder}/{stem}"].append(extension)
keys = sorted(samples)
random.Random(0).shuffle(keys)

os.makedirs("out/train")
with webdataset.ShardWriter("out/train/%05d.tar", maxsize=50e6, encoder=False, verbose=0) as writer:
    for key in keys:
        sample = {"__key__": key}
        for extension in samples[key]:
            with open(f"{key}.{extension}", "rb") as file:
                sample[extension] = file.read()
        writer.write(sample)


def line(path):
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return f"{digest.hexdigest()}  {path.relative_to('out')}\n"


with ThreadPoolExecutor(os.cpu_count()) as pool:
    Path("out/SHA256SUMS").write_text("".join(pool.map(line, sorted(Path("out/train").iterdir()))))
