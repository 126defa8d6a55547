"""`release-check` fails on shards exactly if `datasets` does, and warns exactly if that loses a value."""

import json
import os
import random
import tarfile

import datasets
import pytest
from datasets.packaged_modules.webdataset.webdataset import WebDataset

from support.seed import SEED
from support.tables import SAMPLES, configs, shard_of

datasets.disable_progress_bars()

ROUNDS = int(os.environ.get("ROUNDS", 80))
VALUES = [None, 1, 2.0, 1.5, True, "a", "3", 2**70, [], [1], [0.5], [1, 0.5], ["a"], [None], [[1]], [1, "a"], {}]
VALUES += [{"y": 1}, {"y": None}, {"y": "a"}, {"y": 1, "z": 1}, {"z": [1]}, [{"y": 1}], [{"y": 1}, {"z": 1}]]
VALUES += [["a", 1], [{"y": 1}, {"y": 0.5}], [{"y": 1}, {"y": 1, "z": 1}], [[1], [0.5]]]


def filled(value):
    """Without the nulls that stand for a missing field."""
    if isinstance(value, dict):
        return {name: filled(field) for name, field in value.items() if field is not None}
    return list(map(filled, value)) if isinstance(value, list) else value


def stored(path):
    with tarfile.open(path) as tar:
        names = [(name.split(".")[1], tar.extractfile(name).read()) for name in tar.getnames() if name[0] != "."]
    return [{extension: filled(WebDataset.DECODERS[extension.lower()](data))} for extension, data in names]


def verdicts(project, tmp_path, folder, train, test, features=None):
    """Ours, and that of the loader."""
    stated = f"dataset_info: {json.dumps({'features': features})}\n" if features else ""
    card = configs(train="train/*.tar", test="test/*.tar").replace("configs:", f"{stated}configs:")
    project.write(f"{folder}/README.md", card)
    paths = {
        split: project.write(f"{folder}/{split}/0.tar", data) for split, data in (("train", train), ("test", test))
    }
    project.spec(f'[steps.gate]\nuses = "release-check"\ninputs = "{folder}"\nignore = "equal-shards"')
    run = project.build("-j", "1", exit=None)
    ours = next((message.rpartition("[")[2][:-1] for message in run.errors + run.warnings), None)
    try:
        splits = datasets.load_dataset(str(project.root / folder), cache_dir=str(tmp_path / "cache"))
    except Exception:
        return ours, "unloadable-samples"
    loaded = {
        name: filled(rows.select_columns([c for c in rows.column_names if c[0] != "_"]).to_list())
        for name, rows in splits.items()
    }
    return ours, None if loaded == {
        split: list(map(filled, stored(path))) for split, path in paths.items()
    } else "altered-samples"


@pytest.mark.parametrize(("train", "test", "finding"), SAMPLES, ids=range(len(SAMPLES)))
def test_the_loader_does_what_the_findings_say(project, tmp_path, train, test, finding):
    assert verdicts(project, tmp_path, "set", train, test) == (finding, finding)


@pytest.mark.parametrize(
    ("field", "finding"),
    [
        ({"list": "float32"}, None),
        ({"sequence": {"dtype": "int64"}}, "altered-samples"),
        ({"dtype": "int64"}, "unloadable-samples"),
        ({"name": "other", "dtype": "string"}, "altered-samples"),
    ],
)
def test_features_in_the_card_replace_those_of_the_first_samples(project, tmp_path, field, finding):
    features = [{"name": "json", "struct": [{"name": "x", **field}]}]
    shards = shard_of({"x": [0.5]}), shard_of({"x": None})
    assert verdicts(project, tmp_path, "set", *shards, features) == (finding, finding)


def test_they_agree_on_seeded_shards(project, tmp_path):
    rng, seen, differences = random.Random(SEED), set(), []
    for number in range(ROUNDS):
        usual, odd = rng.choices(VALUES, k=2)
        values = [usual] * 7
        values[rng.choice([2, 5, 6, 6])] = odd
        samples = [{"id": 1, "x": value} for value in values]
        ours, theirs = verdicts(project, tmp_path, f"set{number}", shard_of(samples[6]), shard_of(*samples[:6]))
        seen.add(theirs)
        if ours != theirs:
            differences.append(f"{values}: ours {ours}, theirs {theirs}")
    assert not differences, "\n".join(differences)
    assert len(seen) == 3
