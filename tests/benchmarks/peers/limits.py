"""What this machine can do with a file: `hash` it on every core, or `copy` it and sync."""

import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

CHUNK = 1 << 19

action, path = sys.argv[1:]
source, size, cores = os.open(path, os.O_RDONLY), os.path.getsize(path), os.cpu_count()
target = os.open("out", os.O_WRONLY | os.O_CREAT)


def work(core):
    digest, buffer = hashlib.sha256(), memoryview(bytearray(CHUNK))
    for offset in range(core * size // cores, (core + 1) * size // cores, CHUNK):
        data = buffer[: os.preadv(source, [buffer], offset)]
        digest.update(data) if action == "hash" else os.pwrite(target, data, offset)
    os.fsync(target)


with ThreadPoolExecutor(cores) as pool:
    list(pool.map(work, range(cores)))
