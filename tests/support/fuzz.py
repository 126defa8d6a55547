"""Damaged copies of a file, the same for each seed."""

import random

from support.seed import SEED


def mutations(data, count):
    """Copies of a file with a few bytes changed, removed, repeated or cut off."""
    rng = random.Random(f"{SEED}-{len(data)}")
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.choice([1, 1, 2, 5])):
            at, other = rng.randrange(len(changed) + 1), rng.randrange(len(data))
            length = rng.choice([1, 1, 1, 2, 4, 8, 40] * 3 + [len(data)])
            size = min(length, 8)
            choices = [b"", rng.randbytes(size), b"\xff" * size, bytes(size), data[other : other + length]]
            changed[at : at + rng.choice([0, length, length, length])] = rng.choice(choices)
        yield bytes(changed)
