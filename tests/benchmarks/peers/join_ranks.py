"""Load a distributed checkpoint, cast it to bf16, save it in shards of 200 MB, and hash the results."""

import hashlib
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from huggingface_hub import save_torch_state_dict

warnings.simplefilter("ignore")  # that it runs on one process

for source in sys.argv[1:]:
    saved = dcp.FileSystemReader(source).read_metadata().state_dict_metadata
    state = {name: torch.empty(entry.size, dtype=entry.properties.dtype) for name, entry in saved.items()}
    dcp.load(state, checkpoint_id=source, no_dist=True)
    Path("out").mkdir()
    save_torch_state_dict({name: tensor.bfloat16() for name, tensor in state.items()}, "out", max_shard_size="200MB")
    for path in sorted(Path("out").iterdir()):
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
        print(f"{digest.hexdigest()}  {path}")
