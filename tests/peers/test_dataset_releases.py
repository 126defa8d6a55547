"""`datasets` and `webdataset` load the dataset examples, and what `webdataset-pack` writes."""

import csv
import json
import re
from collections import Counter
from contextlib import suppress

import datasets
import numpy
import pyarrow
import pytest
import webdataset
from PIL import Image
from sklearn.datasets import load_digits

from support.examples import SPECS, prepare
from support.shards import SerialProject

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")
datasets.disable_progress_bars()


@pytest.fixture
def project(project):
    return SerialProject(project.root)


@pytest.fixture
def load(project, tmp_path):
    def rows_by_split(folder, streaming=False):
        loaded = datasets.load_dataset(str(project.root / folder), streaming=streaming, cache_dir=str(tmp_path / "hf"))
        return {name: list(split) for name, split in loaded.items()}

    return rows_by_split


@pytest.mark.parametrize(
    ("example", "folder", "column", "counts"),
    [
        ("scans", "dist", "png", {"train": 99, "validation": 21}),
        ("dataset", "shards", "frame1.pgm", {"train": 72, "validation": 24}),
        ("imageset", "imageset", "pgm", {"train": 22}),
        ("reviews", "reviews", "text", {"train": 80, "test": 20}),
    ],
)
def test_each_example_loads_also_streaming(project, load, example, folder, column, counts):
    prepare(project, example)
    project.build("--strict")
    project.run("verify", "--strict", str(project.root / folder))
    for streaming in (False, True):
        splits = load(folder, streaming)
        assert {name: len(rows) for name, rows in splits.items()} == counts
        values = {numpy.asarray(row[column]).tobytes() for rows in splits.values() for row in rows}
        assert len(values) == sum(counts.values())


def test_the_tutorials_code_runs(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf")
    blocks = re.findall(r"```python\n(.*?)```", (SPECS.parent / "docs/tutorial-dataset.md").read_text(), re.DOTALL)
    names = {}
    for example, block in zip(("scans", "dataset"), blocks, strict=True):
        prepare(project, example)
        project.build()
        exec(block, names)
    assert names["image"].size == (32, 32)
    assert names["label"] in range(3)
    assert names["frame"].startswith(b"P5")


DIGITS = """
[steps.pack]
uses = "webdataset-pack"
inputs = ["digits/*"]
classes = true
table = "digits.csv"
key = "file"
group = "writer"
splits = { train = 0.8, validation = 0.1, test = 0.1 }
shard_size = "1MB"
remove = "takedowns.txt"
output = "dist"
"""


def test_real_images_go_from_class_folders_to_both_loaders(project, load):
    digits = load_digits()
    pixels = (digits.images * 15).astype("uint8")
    with open(project.root / "digits.csv", "w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "number", "writer"])
        for number, digit in enumerate(digits.target):
            Image.fromarray(pixels[number]).save(project.write(f"digits/{digit}/scan.{number}.png", b""))
            table.writerow([f"scan.{number}.png", number, number // 10])
    project.write("takedowns.txt", "")
    project.spec(DIGITS)

    def built(*arguments):
        project.build("--strict", *arguments)
        return {name: project.read(f"dist/{name}") for name in project.files("dist")}

    def numbers_of(samples):
        numbers = []
        for sample in samples:
            numbers.append(number := int(sample["json"]["number"]))
            assert numpy.array_equal(sample["png"], pixels[number])
            assert classes[sample["cls"]] == str(digits.target[number])
        return numbers

    files = built()
    assert built("--force", "-j", "2") == built("--force", "-j", "5") == files
    classes = files.pop("classes.txt").decode().split()
    assert Counter(name.partition("/")[0] for name in files) == {"train": 8, "validation": 1, "test": 1}

    shards = {
        name: numbers_of(webdataset.WebDataset(str(project.root / "dist" / name), shardshuffle=False).decode("l8"))
        for name in files
    }
    splits = {}
    for name, numbers in shards.items():
        splits.setdefault(name.partition("/")[0], []).extend(numbers)
    assert sorted(number for numbers in splits.values() for number in numbers) == list(range(1797))
    assert sum(len({number // 10 for number in numbers}) for numbers in splits.values()) == 180
    assert len({digits.target[number] for number in splits["train"][:50]}) > 5
    for streaming in (False, True):
        assert {name: numbers_of(rows) for name, rows in load("dist", streaming).items()} == splits

    project.write("takedowns.txt", "scan.1000.png\n")
    after = built()
    assert [name for name in files if after[name] != files[name]] == [name for name in shards if 1000 in shards[name]]
    left = {name: [number for number in numbers if number != 1000] for name, numbers in splits.items()}
    assert {name: numbers_of(rows) for name, rows in load("dist", streaming=True).items()} == left


@pytest.mark.parametrize(
    ("usual", "last", "kept"),
    [
        ({"x": 1}, {"x": 1.5}, False),
        ({"x": 1.5}, {"x": 1}, True),
        ({"x": None}, {"x": "a"}, False),
        ({"x": "a"}, {"x": None}, True),
        ({"x": "a"}, {"x": 1}, False),
        ({"x": 1}, {"x": 1, "y": 2}, False),
        ({"x": []}, {"x": [1]}, False),
        ({"x": [{"y": 1}]}, {"x": [{"y": 0.5}]}, False),
        ({"x": [{"y": 1}]}, {"x": []}, True),
        ({"x": 1}, {"x": 2.0}, True),
        ({"x": [1, "a"]}, {"x": [1, "a"]}, False),
    ],
)
def test_rows_warn_exactly_where_datasets_does_not_keep_them(project, load, usual, last, kept):
    for number in range(6):
        project.write(f"data/{number}.txt", "text")
    project.spec(
        '[steps.pack]\nuses = "webdataset-pack"\ninputs = "data"\ntable = "rows.jsonl"\nkey = "id"\noutput = "out"'
    )

    def build(rows):
        project.write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        return project.build().warnings

    assert build({"id": number} for number in range(6)) == []
    order = [row["json"]["id"] for row in load("out", streaming=True)["train"]]
    rows = [{"id": number, **(last if number == order[-1] else usual)} for number in order]
    assert [warning.endswith("[mixed-columns]") for warning in build(rows)] == ([] if kept else [True])
    loaded = None
    with suppress(datasets.exceptions.DatasetGenerationError, pyarrow.ArrowInvalid):
        loaded = [row["json"] for row in load("out")["train"]]
    assert (loaded == rows) == kept
