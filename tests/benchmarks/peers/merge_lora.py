"""Merge `adapter` into `base` with PEFT, save the result in shards of 200 MB, and hash it."""

import hashlib
from pathlib import Path

from peft import PeftModel
from transformers import AutoModelForCausalLM
from transformers.utils import logging

logging.disable_progress_bar()
base = AutoModelForCausalLM.from_pretrained("base", dtype="auto")
PeftModel.from_pretrained(base, "adapter").merge_and_unload().save_pretrained("out", max_shard_size="200MB")
for path in sorted(Path("out").iterdir()):
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    print(f"{digest.hexdigest()}  {path}")
