"""The rules of data-check. Each row has a rule, the sound files, and what differs when they are broken."""

import pyarrow as pa

from support.media import image, sentence, sound
from support.rule_examples import example
from support.tables import json_lines, parquet


def texts(*seeds):
    return json_lines({"text": sentence(seed)} for seed in seeds)


def chat(*roles):
    return json_lines([{"messages": [{"role": role, "content": "Hello"} for role in roles]}])


NAMED = {"a.jsonl": json_lines({"image": f"{number}.png"} for number in range(3)), "0.png": image(0), "1.png": image(1)}

CASES = [
    ("undecodable-media", {"a.png": image(0)}, {"a.png": image(0)[:200]}),
    ("missing-file", NAMED | {"2.png": image(2)}, {"2.png": None}),
    ("odd-media", {f"{number}.wav": sound(number) for number in range(4)}, {"4.wav": sound(4, rate=8000)}),
    ("benchmark-overlap", {"a.jsonl": texts(1)}, {"a.jsonl": texts(0)}),
    ("leaked-rows", {"train.jsonl": texts(1), "test.jsonl": texts(2)}, {"test.jsonl": texts(1)}),
    ("repeated-rows", {"a.jsonl": texts(1, 2)}, {"a.jsonl": texts(1, 1)}),
    ("empty-column", {"a.csv": "n,m\n1,\n2,3\n"}, {"a.csv": "n,m\n1,\n2,\n"}),
    ("chat-roles", {"a.jsonl": chat("user", "assistant")}, {"a.jsonl": chat("user", "user")}),
    ("suspect-table", {"a.csv": "x,y\n1.5,7\n2.5,9\n"}, {"a.csv": "1.5,7\n2.5,9\n"}),
]


def write(project, files):
    for name, content in files.items():
        if content is not None:
            project.write(f"set/{name}", content)
    project.write("questions.txt", sentence(0))
    project.spec('[steps.rows]\nuses = "data-check"\ninputs = "set"\nbenchmarks = "questions.txt"')


def of_files(rule, sound, changes):
    return example("data-check", rule)(lambda project, broken: write(project, sound | (changes if broken else {})))


for case in CASES:
    globals()[case[0]] = of_files(*case)


@example("data-check", "large-row-group")
def large_row_group(project, broken):
    zeros = pa.chunked_array([pa.array([bytes(1_000_000)])] * (301 if broken else 1))
    options = {"use_dictionary": False, "write_statistics": False, "write_batch_size": 1, "compression": "zstd"}
    write(project, {"a.parquet": parquet({"data": zeros}, **options)})
