"""The rules of table-stats and of `labels`. Each row has a rule, the sound files, and what differs when broken."""

import json

import pyarrow as pa

from support.rule_examples import example
from support.tables import dataset_info, json_lines, parquet, tar

ONE = parquet({"n": [1]})
MIXED = json_lines([{"a": {"x": 1}}, {"a": {"y": 1}}])


def with_classes(*names):
    features = {"pet": {"names": names, "_type": "ClassLabel"}}
    return parquet(pa.table({"pet": [0]}, metadata={"huggingface": json.dumps({"info": {"features": features}})}))


def stating(rows):
    return dataset_info(splits=[{"name": "train", "num_examples": rows}])


CASES = [
    ("extra-column", {"0.parquet": ONE}, {"1.parquet": parquet({"n": [1], "m": [1]})}),
    ("column-type", {"0.csv": "n\n1\n", "1.csv": "n\n2\n"}, {"1.csv": "n\n0.5\n"}),
    ("class-names", {"0.parquet": with_classes("cat", "dog")}, {"1.parquet": with_classes("dog", "cat")}),
    ("unsupported-type", {"0.csv": "n\n1\n"}, {"0.csv": f"n\n{2**70}\n"}),
    ("json-layout", {"0.jsonl": MIXED, "1.jsonl": MIXED}, {"1.jsonl": MIXED + b"\n"}),
    ("stale-card", {"0.parquet": ONE, "README.md": stating(1)}, {"README.md": stating(2)}),
    ("empty-table", {"1.csv": "n\n1\n"}, {"0.csv": "n\n"}),
    ("empty-split", {"train.csv": "n\n1\n"}, {"test.csv": "n\n"}),
    ("missing-column", {"0.csv": "n,m\n1,2\n"}, {"1.csv": "n\n1\n"}),
    ("short-row", {"0.csv": "n,m\n1,\n"}, {"0.csv": "n,m\n1\n"}),
    ("delimiter", {"0.csv": "n,m\n1,2\n"}, {"0.csv": "n;m\n1;2\n"}),
    ("no-split", {"train.csv": "n\n1\n"}, {"more.csv": "n\n2\n"}),
]
LABELS = [
    ("unused-labels", "0,cat\n1,dog\n", "n01\tcat\nn02\tdog\n"),
    ("ambiguous-labels", '["class", "function", "module"]', "class\nfunction\nmodule\n"),
]


def write(project, gate, files, options=""):
    for name, content in files.items():
        project.write(f"set/{name}", content)
    project.spec(f'[steps.stats]\nuses = "{gate}"\ninputs = "set"\noutput = "stats.json"\n{options}')


def of_tables(rule, sound, changes):
    return example("table-stats", rule)(
        lambda project, broken: write(project, "table-stats", sound | (changes if broken else {}))
    )


def of_labels(gate, files, option, rule, sound, unsound):
    @example(gate, rule)
    def function(project, broken):
        project.write("labels.txt", unsound if broken else sound)
        write(project, gate, files, f'{option} = "cls"\nlabels = "labels.txt"')

    return function


for case in CASES:
    globals()[case[0]] = of_tables(*case)
for case in LABELS:
    shard = {"0.tar": tar({"a.cls": b"0", "b.cls": b"1"})}
    globals()[f"{case[0]} of rows"] = of_labels("table-stats", {"0.csv": "cls\n0\n1\n"}, "category", *case)
    globals()[f"{case[0]} of shards"] = of_labels("webdataset-stats", shard, "category_member", *case)
