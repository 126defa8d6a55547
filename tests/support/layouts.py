"""Folders of data as people have them, each with the rows that its splits hold, and a way to release a folder."""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

import tomli

from support.images import JPEG, PNG
from support.media import image
from support.tables import json_lines, parquet, tar

CASES = Path(__file__).parents[1] / "data" / "datasets"
PAPERS = {"README.md": "# A release\n", "LICENSE": "All rights reserved.\n"}
AWKWARD = 'it\'s "a": b | c\n{{ 7 * 7 }} {% x %} ${d} <b>#'


def write(project, files):
    for name, content in files.items():
        project.write(name, content)


class Released(NamedTuple):
    doubts: list
    left_out: list
    steps: dict


def release(project, kind, *args):
    """Run `init`, and build all of its spec without a warning."""
    run = project.run("init", "--json", *args)
    assert run.json["kind"] == kind
    steps = tomli.loads(project.read("release.toml").decode())["steps"]
    assert sorted(project.build("--strict", "-j", "1").ran) == sorted(steps)
    project.check()
    return Released([warning["message"] for warning in run.json["warnings"]], run.json["left_out"], steps)


def data(name, rows):
    """So many rows, each of which names its file in the column `txt`."""
    texts = [f"{name} {number}" for number in range(rows)]
    if name.endswith(".gz"):
        return gzip.compress(data(name.removesuffix(".gz"), rows))
    if name.endswith(".tar"):
        samples = ({f"{key}.png": PNG, f"{key}.txt": text.encode()} for key, text in enumerate(texts))
        return tar({member: content for sample in samples for member, content in sample.items()})
    if name.endswith(".parquet"):
        return parquet({"txt": texts})
    return "\n".join(["txt", *texts, ""]) if name.endswith(".csv") else json_lines({"txt": text} for text in texts)


class Layout(NamedTuple):
    files: dict
    rows: dict
    """For each split, what `label_of` gives for its rows."""
    gate: str | None
    folder: str = "."
    """Where the release lies."""
    needs_configs: bool = False


SUBSETS = {
    "cola/train.jsonl": data("cola", 2),
    "cola/dev.jsonl": data("cola dev", 1),
    "mnli v2/train.jsonl": json_lines([{"premise": "a", "hypothesis": "b"}] * 3),
}
"""Folders that cannot be loaded as one."""


def label_of(row):
    return str(next(row[column] for column in ("txt", "cls", "label") if column in row))


def _of_files(gate, others=None, needs_configs=False, **splits):
    files = {name: data(name, 2) for names in splits.values() for name in names.split()}
    rows = {
        split: [f"{name.removesuffix('.gz')} {number}" for name in names.split() for number in range(2)]
        for split, names in splits.items()
    }
    return Layout(files | (others or {}), rows, gate, needs_configs=needs_configs)


def _shards(others=None, **more):
    return _of_files("webdataset-stats", others, **more)


def _tables(others=None, **more):
    return _of_files("table-stats", others, **more)


def _images(names):
    return {name: image(name, "PNG" if name.endswith("png") else "JPEG") for name in names.split()}


def _packed(files, **rows):
    return Layout(files, rows, "webdataset-stats", "dist/dataset")


_IMG2DATASET = {
    **{f"{shard}.parquet": parquet({"url": [shard]}) for shard in ("00000", "00001")},
    **{f"{shard}_stats.json": json.dumps({"count": 2}, indent=4) for shard in ("00000", "00001")},
}
_IMG2DATASET_FILES = {
    f"{shard}/{shard}0000.{extension}": content
    for shard in ("00000", "00001")
    for extension, content in {"jpg": JPEG, "txt": shard, "json": '{"width": 1}'}.items()
}
_METADATA = {"train/metadata.csv": "file_name,txt\n1.png,a\n2.png,b\n", "test/metadata.csv": "file_name,txt\n3.png,c\n"}

LAYOUTS = {
    "flat shards": _shards(train="000.tar 001.tar"),
    "one shard": _shards(train="000.tar", needs_configs=True),
    "shards named by split": _shards(train="train-0.tar train-1.tar", validation="val-0.tar", test="test-0.tar"),
    "shards in folders": _shards(
        {"shards/train/dataset_info.json": '{"n_samples": 2}'},
        train="shards/train/0.tar.gz",
        validation="shards/val/0.tar.gz",
    ),
    "shards by language": _shards(train="de/train/0.tar en/train/0.tar", test="de/test/0.tar en/test/0.tar"),
    "a split of its own name": _shards(train="train/0.tar", holdout="holdout/0.tar", needs_configs=True),
    "shards with indexes": _shards({"train/0.tar.index": "x" * 600}, train="train/0.tar", needs_configs=True),
    "img2dataset's shards": _shards(_IMG2DATASET, train="00000.tar 00001.tar", needs_configs=True),
    "img2dataset's files": _packed(_IMG2DATASET | _IMG2DATASET_FILES, train=["00000", "00001"]),
    "the Hub's Parquet": _tables(
        train="data/train-00000-of-00002.parquet data/train-00001-of-00002.parquet",
        gold="data/gold-00000-of-00001.parquet",
    ),
    "Parquet and a script": _tables({"eval.py": "pass\n"}, train="data/a.parquet data/b.parquet", needs_configs=True),
    "one file of JSON Lines": _tables(train="rows.jsonl"),
    "compressed JSON Lines": _tables(train="train.jsonl.gz", validation="dev.jsonl.gz"),
    "JSON Lines named json": _tables(train="data/train.json", test="data/test.json"),
    "rows that point to images": _tables(
        _images(" ".join(f"images/{number}.png" for number in range(9))),
        train="train.jsonl",
        test="test.jsonl",
    ),
    "a test split without labels": Layout(
        {"train/0.tar": tar({"a.png": PNG, "a.txt": b"cat"}), "test/0.tar": tar({"b.png": PNG})},
        {"train": ["cat"], "test": ["None"]},
        "webdataset-stats",
        needs_configs=True,
    ),
    "CSV": _tables({"sample_submission.csv": "id,answer\n1,2\n"}, train="train.csv", test="test.csv"),
    "class folders": _packed(_images("cat/1.png cat/2.png dog/1.png"), train=["0", "0", "1"]),
    "class folders in splits": _packed(
        _images("images/train/cat/1.jpg images/train/dog/1.jpg images/val/dog/2.jpg"),
        train=["0", "1"],
        validation=["1"],
    ),
    "class folders and a table": _packed(
        _images("images/cat/1.png images/dog/2.png") | {"labels.csv": "owner,file\nann,1.png\nbo,2.png\n"},
        train=["0", "1"],
    ),
    "class folders of two formats": Layout(_images("cat/1.png cat/2.jpg dog/1.png"), {"train": ["0", "0", "1"]}, None),
    "a metadata table that names no files": Layout(
        _images("cat/1.png cat/2.jpg dog/3.png") | {"metadata.csv": "owner,age\nann,3\n"},
        {"train": ["0", "0", "1"]},
        None,
        needs_configs=True,
    ),
    "images with metadata": Layout(
        _images("train/1.png train/2.png test/3.png") | _METADATA, {"train": ["a", "b"], "test": ["c"]}, None
    ),
}


def add_printed_configs(project, warnings):
    """Do as `init` asks. Returns whether it did ask."""
    printed = [text.partition("\n")[2] for warning in warnings if "front matter" in (text := warning["message"])]
    if printed:
        project.write("README.md", f"---\n{printed[0]}\n---\n{PAPERS['README.md']}")
    return bool(printed)
