"""`table-stats` passes a set of files exactly if `datasets` loads it, and counts the same rows and nulls."""

import csv
import io
import json
import math
import os
import random

import datasets
import pytest

from support.seed import SEED
from support.tables import UNLOADABLE, dataset_info, json_lines, parquet

datasets.disable_progress_bars()

ROUNDS = int(os.environ.get("ROUNDS", 40))
PLAIN = [[1, 2], [0, None], [1.0, 2.0], [0.5, 2.0], ["a", "b c"], ["1", "2"], [True, False], [None, None], [2**60, 1]]
PLAIN += [["2024-01-31", "2024-02-01"], ["NA", 'a,"b"\nc']]
NESTED = [[[1], []], [[], []], [["a"], None], [[0.5], [1.0]], [{"x": 1}, {"x": 2}], [{"x": "a", "y": 1}] * 2]
NESTED += [[{"x": None}, None], [[{"x": 1}], []], [[{"y": 1}], []]]
MIXED = [
    [1, "a"],
    [1, "2"],
    [{"x": 1}, {"y": 2}],
    [[1], "a"],
    [{}, {}],
    [True, 1],
    [{"x": 1}, {"x": "a"}],
]
NAMES = ["train-0", "train-1", "test-0"]


FEATURES = [{"dtype": name} for name in ("string", "int64", "float64", "bool", "json")]
FEATURES += [{"list": "int64"}, {"struct": [{"name": "x", "dtype": "int64"}]}]


def as_rows(columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def as_csv(columns):
    csv.writer(text := io.StringIO()).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


WRITERS = {
    "parquet": (parquet, PLAIN + NESTED),
    "jsonl": (lambda columns: json_lines(as_rows(columns)), [*PLAIN, *NESTED, *MIXED, [0.5, math.nan]]),
    "json": (lambda columns: json.dumps(as_rows(columns), indent=1), [*PLAIN, *NESTED, *MIXED, [0.5, math.nan]]),
    "csv": (as_csv, PLAIN),
}


def loaded_by_datasets(folder, cache):
    try:
        splits = datasets.load_dataset(str(folder), cache_dir=str(cache))
    except Exception:
        return None
    return {
        name: (split.num_rows, {column: split.data[column].null_count for column in split.column_names})
        for name, split in splits.items()
    }


def measured(project):
    if project.build("-j", "1", exit=None).exit_code:
        return None
    return {
        name: (split["n_samples"], {column: facts["nulls"] for column, facts in split["columns"].items()})
        for name, split in json.loads(project.read("stats.json"))["splits"].items()
    }


def random_files(rng, kinds):
    usual = {"id": [1, 2], "a": rng.choice(kinds), "b": ["x", "y"]}
    files = [dict(usual) for _ in NAMES]
    odd, change = rng.choice(files), rng.random()
    if change < 0.7:
        odd["a"] = rng.choice(kinds)
    elif change < 0.85:
        del odd["b"]
    else:
        for column in odd:
            odd[column] = []
    return files


@pytest.mark.parametrize("suffix", WRITERS)
def test_they_agree_on_seeded_files(project, tmp_path, suffix):
    rng, (write, kinds) = random.Random(SEED), WRITERS[suffix]
    verdicts, differences = set(), []
    for number in range(ROUNDS):
        files = random_files(rng, kinds)
        for name, columns in zip(NAMES, files, strict=True):
            project.write(f"set{number}/{name}.{suffix}", write(columns))
        if rng.random() < 0.25:
            features = [{"name": "id", "dtype": "int64"}, {"name": "a", **rng.choice(FEATURES)}]
            project.write(
                f"set{number}/README.md", dataset_info(features=[*features, {"name": "b", "dtype": "string"}])
            )
        project.spec(f'[steps.stats]\nuses = "table-stats"\ninputs = "set{number}"\noutput = "stats.json"')
        theirs, ours = loaded_by_datasets(project.root / f"set{number}", tmp_path / "cache"), measured(project)
        verdicts.add(theirs is None)
        if ours != theirs:
            differences.append(f"set{number}: {files}\n  ours: {ours}\n  theirs: {theirs}")
    assert not differences, "\n".join(differences)
    assert verdicts == {True, False}


@pytest.mark.parametrize(("files", "finding"), UNLOADABLE)
def test_datasets_fails_on_what_the_findings_name(project, tmp_path, files, finding):
    for name, content in files.items():
        project.write(f"set/{name}", content)
    assert loaded_by_datasets(project.root / "set", tmp_path / "cache") is None


@pytest.mark.parametrize(
    ("name", "start", "row", "count", "last"),
    [("a.csv", "n\n", "1\n", 10_000, "0.5\n"), ("a.jsonl", "", '{"n": 1}'.ljust(1023) + "\n", 10_241, '{"n": 0.5}\n')],
    ids=["csv", "jsonl"],
)
def test_they_agree_on_how_many_rows_set_the_types(project, tmp_path, name, start, row, count, last):
    for rows in (count - 1, count):
        project.write(f"set{rows}/{name}", start + row * rows + last)
        project.spec(f'[steps.stats]\nuses = "table-stats"\ninputs = "set{rows}"\noutput = "stats.json"')
        expected = None if rows == count else {"train": (count, {"n": 0})}
        assert measured(project) == loaded_by_datasets(project.root / f"set{rows}", tmp_path / "cache") == expected


def test_splits_whose_classes_were_numbered_apart_load_wrongly_and_fail(project, tmp_path):
    for split, pets in {"train": ["cat", "dog"], "test": ["dog"]}.items():
        rows = datasets.Dataset.from_dict({"pet": pets}).class_encode_column("pet")
        rows.to_parquet(project.write(f"set/{split}.parquet", b""))
    test = datasets.load_dataset(str(project.root / "set"), cache_dir=str(tmp_path / "cache"))["test"]
    assert test.features["pet"].int2str(test[0]["pet"]) == "cat"
    project.spec('[steps.stats]\nuses = "table-stats"\ninputs = "set"\noutput = "stats.json"')
    assert project.build("-j", "1", exit=1).errors[0].endswith("its dog loads as cat [class-names]")
