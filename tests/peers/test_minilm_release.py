"""The example in `specs/minilm`, built from the model's folder in the Hub cache."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from releasebuild.testing import Project

SPEC = Path(__file__).parents[2] / "specs/minilm/release.toml"
ARCHIVE = "all-MiniLM-L6-v2-1.0.0.tar.gz"


@pytest.fixture(scope="module")
def snapshot():
    return snapshot_download(
        "sentence-transformers/all-MiniLM-L6-v2", allow_patterns=["*.json", "*.txt", "*.md", "*.safetensors"]
    )


def build_in(folder, snapshot, *args):
    shutil.copy(SPEC, folder)
    project = Project(folder)
    return project, project.build("--set", f"snapshot={snapshot}", *args)


@pytest.fixture(scope="module")
def built(tmp_path_factory, snapshot):
    project, run = build_in(tmp_path_factory.mktemp("first"), snapshot, "-j", "2")
    assert run.warnings == []
    return project


def test_transformers_loads_equal_tensors_and_the_tokenizer(built, snapshot):
    folder = built.root / "dist/model"
    sizes = [shard.stat().st_size for shard in folder.glob("*.safetensors")]
    assert len(sizes) == 2
    assert max(sizes) <= 50_000_000
    ours, theirs = (transformers.AutoModel.from_pretrained(path).state_dict() for path in (folder, snapshot))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    ours, theirs = (
        transformers.AutoTokenizer.from_pretrained(path)("A naïve sentence.") for path in (folder, snapshot)
    )
    assert ours == theirs
    assert "1_Pooling/config.json" in built.files("dist/model")


def test_the_standard_tools_accept_the_files(built, tmp_path):
    for command in (
        ["sha256sum", "--strict", "-c", "SHA256SUMS"],
        ["gzip", "-t", ARCHIVE],
        ["tar", "-xzf", ARCHIVE, "-C", tmp_path],
        ["diff", "-r", "model", tmp_path / "model"],
    ):
        subprocess.run(command, cwd=built.root / "dist", check=True)
    assert len(built.read("dist/SHA256SUMS").splitlines()) == len(built.files("dist")) - 1


def test_another_folder_and_one_job_give_the_same_bytes_and_lock(built, snapshot, tmp_path):
    other, _ = build_in(tmp_path, snapshot, "-j", "1")
    subprocess.run(["diff", "-r", built.root / "dist", other.root / "dist"], check=True)
    assert other.read("release.lock") == built.read("release.lock")


def test_a_second_run_builds_nothing(built, snapshot):
    assert built.build("--set", f"snapshot={snapshot}").ran == []
