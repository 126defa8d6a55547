import json
import re
import shutil

import numpy
import pytest

import releasebuild as rb
from support.examples import SPECS, prepare

pytestmark = pytest.mark.usefixtures("one_job")


def listed(project, folder):
    lines = project.read(f"{folder}/SHA256SUMS").decode().splitlines()
    return sorted(["SHA256SUMS", *(line.split("  ")[1] for line in lines)])


def test_dataset(project):
    prepare(project, "dataset")
    assert project.build("--strict").ran == ["stats", "index", "sums"]
    assert listed(project, "shards") == project.files("shards")
    train = json.loads(project.read("shards/stats.json"))["splits"]["train"]
    assert train["sequences_per_category"]["c03"] == {"name": "mug", "n_sequences": 24, "n_objects": 6}
    shard = project.root / "shards/val/val-000.tar"
    with rb.IndexedTar(shard, index=shard.with_suffix(".rbidx")) as tar:
        assert json.loads(tar["c01_obj30_0.meta.json"][1])["obj_id"] == "obj30"
    assert project.build().ran == []

    shutil.copy(project.root / "shards/train/train-000.tar", shard)
    run = project.build(exit=1)
    assert "they share 6 objects" in run.errors[0]
    assert run.statuses == {"stats": "failed", "index": "skipped", "sums": "skipped"}


def test_imageset(project):
    prepare(project, "imageset")
    assert project.build("--strict").ran == ["index", "sums"]
    assert listed(project, "imageset") == project.files("imageset")
    assert numpy.load(project.root / "imageset/metadata/class_names.npy").tolist() == ["circle, disc", "square"]
    assert project.build().ran == []


def test_the_tutorial_quotes_the_examples():
    examples = [(SPECS / name / "release.toml").read_text() for name in ("scans", "dataset", "imageset", "reviews")]
    quoted = re.findall(r"```toml\n(.*?)```", (SPECS.parent / "docs/tutorial-dataset.md").read_text(), re.DOTALL)
    assert all(block in example for block, example in zip(quoted, examples, strict=True))
