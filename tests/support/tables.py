"""Small data files of each kind, and dataset folders that are sound or that `load_dataset` misreads."""

import gzip
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

CARD = "---\nlicense: mit\n{}---\n# A dataset\n"


def parquet(columns, **options):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def configs(**patterns):
    files = [{"split": split, "path": path} for split, path in patterns.items()]
    return CARD.format(f"configs: {json.dumps([{'config_name': 'default', 'data_files': files}])}\n")


def dataset_info(**fields):
    return CARD.format(f"dataset_info: {json.dumps(fields)}\n")


def data_file(name):
    """Two rows that no other file has, in the format that the name says."""
    texts = [f"{name} {number} " + "word " * 9 for number in range(2)]
    if name.endswith(".gz"):
        return gzip.compress(data_file(name.removesuffix(".gz")))
    if name.endswith(".tar"):
        return tar({f"{number}.txt": text.encode() for number, text in enumerate(texts)})
    if name.endswith(".parquet"):
        return parquet({"txt": texts})
    return "\n".join(["txt", *texts, ""]).encode() if name.endswith(".csv") else json_lines({"txt": t} for t in texts)


STATS = '{\n  "splits": {"n": 2}\n}\n'

# The data files, the other files, and the one that is to blame.
LAYOUTS = [
    ("data/train-00000-of-00001.parquet data/test-00000-of-00001.parquet", {"stats.json": STATS}, None),
    ("train/0.tar train/1.tar val/0.tar", {"stats.json": STATS, "train/0.rbidx": "x", "train/sizes.json": STATS}, None),
    ("train.jsonl.gz test.jsonl.gz", {"stats.json": STATS, "LICENSE.txt": "MIT"}, None),
    ("data/train.json", {"dataset_info.json": "{}", ".cache/test.json": STATS}, None),
    ("rows.csv", {"download.py": "x", "notes.md": "x"}, None),
    ("00000.tar 00001.tar", {"00000.tar.index": "x", "README.md": configs(train="*.tar")}, None),
    ("a/0.parquet b/0.parquet", {"eval.py": "x", "README.md": configs(train=["./a/*", "b/**/*.parquet"])}, None),
    ("train/0.tar", {"train/0.tar.index": "x" * 600}, "train/0.tar.index"),
    ("00000.tar", {"sizes.json": '{"00000.tar": 2}'}, "sizes.json"),
    ("00000.tar", {"00000.parquet": parquet({"url": ["u"]})}, "00000.parquet"),
    ("00000.tar", {"release.toml": "x = 1"}, "release.toml"),
    ("rows.jsonl", {"stats.json": STATS}, "stats.json"),
    ("rows.parquet", {"eval.py": "x"}, "eval.py"),
    ("rows.parquet", {"rows.parquet.bak": "x"}, "rows.parquet.bak"),
    ("train.csv", {"test-notes.txt": "x"}, "test-notes.txt"),
    ("rows.csv", {"a.txt": "x", "b.txt": "y"}, "a.txt"),
    ("data/0.tar", {"data/0.tar.idx": "x" * 600, "README.md": configs(train="data/*")}, "data/0.tar.idx"),
    ("train.parquet test.jsonl", {}, "test.jsonl"),
    ("train/train_a/0.csv", {}, "train/train_a/0.csv"),
    ("train_test/0.csv", {}, "train_test/0.csv"),
]


_ONE = parquet({"n": [1]})
_FREE = json_lines([{"a": {"x": 1}}, {"a": {"y": 1}}])
_PETS = {"class_label": {"names": {"0": "cat", "1": "dog"}}}


def _stated(value, **feature):
    return {"0.jsonl": json_lines([{"a": value}]), "README.md": dataset_info(features=[{"name": "a", **feature}])}


# Files that can be read to their end, and the finding that says why `load_dataset` fails on them.
UNLOADABLE = [
    ({"0.parquet": _ONE, "1.parquet": parquet({"n": pa.array([], pa.int64())})}, "empty-table"),
    ({"0.csv": "n\n", "1.csv": "n\n1\n"}, "empty-table"),
    ({"0.json": "[]", "1.json": '[{"n": 1}]'}, "empty-table"),
    ({"0.jsonl": "{}\n{}\n"}, "empty-split"),
    ({"0.parquet": parquet({"n": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))})}, "unsupported-type"),
    ({"0.csv": f"n\n{2**70}\n"}, "unsupported-type"),
    ({"0.jsonl": _FREE, "1.jsonl": _FREE + b"\n"}, "json-layout"),
    ({"0.json": '[{"n": 1}]', "1.json": '\ufeff[{"n": 1}]'}, "json-layout"),
    ({"0.jsonl": _FREE + b"\n", "1.jsonl": '{"a": {"z": 1}}\n'}, "column-type"),
    ({"0.parquet": _ONE, "README.md": dataset_info(splits=[{"name": "train", "num_examples": 2}])}, "stale-card"),
    ({"0.parquet": _ONE, "README.md": dataset_info(splits=[{"name": "test", "num_examples": 1}])}, "stale-card"),
    ({"0.parquet": _ONE, "README.md": dataset_info(features=[{"name": "n", "list": "int64"}])}, "column-type"),
    ({"0.csv": "n,m\n1,2\n", "README.md": dataset_info(features=[{"name": "n", "dtype": "int64"}])}, "extra-column"),
    ({"0.json": '[{"a": "x"}]', "1.json": '[{"a": {"x": 1}}]'}, "column-type"),
    (_stated("bird", dtype=_PETS), "column-type"),
    (_stated(["cat", "bird"], list=_PETS), "column-type"),
    (_stated(1, dtype="image"), "column-type"),
    (_stated([1], list="int64", length=2), "column-type"),
    (_stated({"x": 1}, sequence=[{"name": "x", "dtype": "int64"}]), "column-type"),
    (_stated({"de": "a"}, dtype={"translation": {"languages": ["en"]}}), "column-type"),
    (_stated(1, dtype="int"), "unsupported-type"),
]


def shard_of(*documents):
    return tar({f"{number}.json": json.dumps(document).encode() for number, document in enumerate(documents)})


_TEXTS = {f"{number}.txt": b"x" for number in range(5)}

# The shards train/0.tar and test/0.tar, and what becomes of them in `load_dataset`, which takes the types from test.
SAMPLES = [
    (shard_of({"n": 1}, {"n": None}, {}), shard_of({"n": 0.5}), None),
    (shard_of({"n": "a"}), shard_of({"n": 1}), "unloadable-samples"),
    (shard_of({"n": 1}), shard_of(*[{"n": None}] * 5, {"n": 1}), "unloadable-samples"),
    (shard_of({"n": 1}), shard_of({"n": 1}, {"n": 0.5}), "unloadable-samples"),
    (shard_of({"n": [1, 0.5]}), shard_of({"n": [1]}), "unloadable-samples"),
    (shard_of({"n": [{"y": 1}, {"y": 0.5}]}), shard_of({"n": [{"y": 1}]}), "unloadable-samples"),
    (shard_of({"n": [0.5, 1]}), shard_of({"n": [1]}), "altered-samples"),
    (shard_of({"n": 0.5}), shard_of({"n": 1}), "altered-samples"),
    (shard_of({"n": 1, "m": 1}), shard_of({"n": 1}), "altered-samples"),
    (shard_of({"n": "cut \ud83d"}), shard_of({"n": "whole \U0001f600"}), "unloadable-samples"),
    (tar({"caf\udce9.txt": b"x"}), tar(_TEXTS), "unloadable-samples"),
    (tar(_TEXTS), tar({"NOTES": b"x"}), "unloadable-samples"),
    (tar({"a.txt": b"caf\xe9"}), tar(_TEXTS), "unloadable-samples"),
    (tar({"a.cls": b"1"}), tar({"a.cls": b"cat"}), "unloadable-samples"),
    (tar({"a.txt": b"x"}), tar({"a.text": b"x", **_TEXTS}), "unloadable-samples"),
    (tar({"a.TXT": b"x"}), tar(_TEXTS), "altered-samples"),
    (tar({"._a.txt": b"\xff", "a.txt": b"x"}), tar(_TEXTS), None),
]


def write_dataset(project, data, others, folder="set"):
    files = {"README.md": CARD.format("")} | {name: data_file(name) for name in data.split()} | others
    for name, content in files.items():
        project.write(f"{folder}/{name}", content)
