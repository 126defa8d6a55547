"""Drop the repeated conversations in `source`, shuffle and split the rest, and write Parquet, with datasets."""

import hashlib
import json
import os
import shutil

os.environ["HF_HUB_OFFLINE"] = "1"

import datasets

datasets.disable_progress_bars()
seen = set()


def are_new(conversations):
    digests = (hashlib.sha256(json.dumps(messages).encode()).digest() for messages in conversations)
    return [digest not in seen and not seen.add(digest) for digest in digests]


rows = datasets.load_dataset("json", data_files="source/*.jsonl", split="train", cache_dir="out/cache")
rows = rows.filter(are_new, input_columns="messages", batched=True)
for name, split in rows.train_test_split(test_size=0.02, seed=0).items():
    split.to_parquet(f"out/{name}.parquet")
shutil.rmtree("out/cache")
