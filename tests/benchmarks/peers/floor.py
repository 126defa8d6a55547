"""The least that a weights step must do, with no parsing and no checks: `floor.py [--bf16] FILE...`.

Each byte goes into three digests: of its source file, its tensor and its shard. Each shard of 200 MB is synced, read
back, and compared with a second reading of the source. The work is spread over every core.
"""

import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

CHUNK, SHARD = 1 << 19, 200_000_000
IS_CAST = sys.argv[1] == "--bf16"
if IS_CAST:
    import ml_dtypes
    import numpy as np


def read(path, start, end):
    with open(path, "rb", buffering=0) as file:
        for position in range(start, end, CHUNK):
            yield os.pread(file.fileno(), min(CHUNK, end - position), position)


def values(path, start, end):
    for chunk in read(path, start, end):
        if IS_CAST:
            with np.errstate(invalid="ignore"):
                chunk = np.frombuffer(chunk, "f4", len(chunk) // 4).astype(ml_dtypes.bfloat16).tobytes()
        yield chunk


def hash_source(path):
    digest = hashlib.sha256()
    for chunk in read(path, 0, os.path.getsize(path)):
        digest.update(chunk)
    return digest.hexdigest()


def write_shard(path, start, end):
    of_tensors, of_shard = hashlib.sha256(), hashlib.sha256()
    with open(f"out/{os.path.basename(path)}-{start}", "w+b", buffering=0) as shard:
        for chunk in values(path, start, end):
            of_tensors.update(chunk)
            of_shard.update(chunk)
            shard.write(chunk)
        os.fsync(shard.fileno())
        shard.seek(0)
        assert all(shard.read(len(chunk)) == chunk for chunk in values(path, start, end))
    return of_tensors.hexdigest(), of_shard.hexdigest()


os.mkdir("out")
sizes, step = {path: os.path.getsize(path) for path in sys.argv[1 + IS_CAST :]}, SHARD * (1 + IS_CAST)
with ThreadPoolExecutor(2 * os.cpu_count()) as pool:  # a thread that waits for the disk leaves its core free
    work = [pool.submit(hash_source, path) for path in sizes]
    for path, size in sizes.items():
        work += [pool.submit(write_shard, path, start, min(start + step, size)) for start in range(0, size, step)]
    for each in work:
        print(each.result())
