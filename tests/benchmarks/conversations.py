"""Chat conversations as JSON Lines, the same on every run. 300,000 of them take 0.3 GB."""

import json
import random
from pathlib import Path

FILES = 4


def write_conversations(folder, rows):
    """Each has an id, a source and two or four messages. Every fiftieth repeats the messages of the one before."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlcumwfgyp", k=rng.randint(2, 9))) for _ in range(20_000)]
    # Frequent and rare words, as in real text. Slices of one long text are much faster to make than new sentences.
    text = " ".join(rng.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=2_000_000))

    def message(role, longest):
        start = rng.randrange(len(text) - longest)
        return {"role": role, "content": text[start : start + rng.randint(longest // 5, longest)]}

    Path(folder).mkdir(parents=True, exist_ok=True)
    messages = []
    for part in range(FILES):
        with open(Path(folder, f"part-{part}.jsonl"), "w") as file:
            for number in range(part * rows // FILES, (part + 1) * rows // FILES):
                if number % 50 != 49:
                    turns = range(rng.randint(1, 2))
                    messages = [each for _ in turns for each in (message("user", 200), message("assistant", 730))]
                row = {"id": f"c{number:08}", "source": f"source-{number % 7}", "messages": messages}
                file.write(json.dumps(row) + "\n")
