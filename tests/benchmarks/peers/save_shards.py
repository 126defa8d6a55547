"""Load each checkpoint, save it in shards of 200 MB, and hash the results."""

import hashlib
import sys
from pathlib import Path

import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file

for source in map(Path, sys.argv[1:]):
    state = torch.load(source, mmap=True) if source.suffix == ".pth" else load_file(source)
    folder = "out" / source.parent
    folder.mkdir(parents=True)
    save_torch_state_dict(state, folder, max_shard_size="200MB")
    for path in sorted(folder.iterdir()):
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
        print(f"{digest.hexdigest()}  {path}")
