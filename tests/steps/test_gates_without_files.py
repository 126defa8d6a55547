"""After a fix to the card, release-check and load-check need no other file."""

import gzip
import hashlib
import string

import pytest

from support.containers import onnx_model, zipped
from support.tables import CARD, configs, data_file, parquet, shard_of

TOKEN = "hf_" + string.ascii_letters[:34]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20) + b"IEND\xaeB`\x82"
PACKED = zipped({"a.txt": "x" * 99})
RELEASES = {
    "model": {
        "README.md": CARD.format(""),
        "model.onnx": onnx_model("model.data", 4),
        "model.data": bytes(16),
        "tokenizer_config.json": "{}",
        "docs/README.md": "# More",
        "MD5SUMS": f"{hashlib.md5(bytes(16)).hexdigest()}  model.data\n",
    },
    "tables": {
        "README.md": configs(train="train*"),
        "train.parquet": parquet({"text": [str(number) for number in range(30_000)]}),
        "stats.json": '{\n"rows": 1\n}',
        "raw.jsonl.gz": gzip.compress(data_file("a.jsonl")),
        "raw.zip.001": PACKED[:99],
        "raw.zip.002": PACKED[99:],
    },
    "shards": {"README.md": configs(train="*.tar"), "0.tar": shard_of({"n": 1}), "1.tar": shard_of({"n": 2})},
    "loose files": {"README.md": CARD.format(""), "train/a.png": PNG, "train/metadata.csv": "file_name\na.png\n"},
}

pytestmark = pytest.mark.usefixtures("one_job")


def build_then_keep_only_the_card(project, files, step="release-check"):
    for name, content in files.items():
        project.write(f"dist/{name}", content)
    project.spec(f'ruleset = "0.3"\n[steps.gate]\nuses = "{step}"\ninputs = "dist"')
    project.build("--strict")
    for name in files.keys() - {"README.md"}:
        (project.root / "dist" / name).unlink()
    return files["README.md"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", RELEASES)
def test_the_card_is_judged_and_the_lock_is_that_of_a_full_build(project, kind):
    card = build_then_keep_only_the_card(project, RELEASES[kind])
    project.write("dist/README.md", f"{card}Log in with {TOKEN}")
    [error] = project.build("--allow-missing", exit=1).errors
    assert error.endswith("[credential]")

    project.write("dist/README.md", fixed := f"{card}A better text.")
    assert project.build("--allow-missing", "--strict").ran == ["gate"]
    lock = project.read("release.lock")

    (project.root / "release.lock").unlink()
    build_then_keep_only_the_card(project, RELEASES[kind] | {"README.md": fixed})
    assert project.read("release.lock") == lock


def test_a_new_claim_in_the_card_is_held_against_the_absent_files(project):
    card = build_then_keep_only_the_card(project, RELEASES["model"])
    project.write("dist/README.md", f"{card}Use apply_chat_template.")
    [warning] = project.build("--allow-missing").warnings
    assert warning.endswith("[no-chat-template]")


def test_new_features_need_the_shards(project):
    card = build_then_keep_only_the_card(project, RELEASES["shards"])
    features = "dataset_info: {features: [{name: json, dtype: int64}]}"
    project.write("dist/README.md", card.replace("configs:", f"{features}\nconfigs:"))
    assert "0.tar" in project.build("--allow-missing", exit=1).stderr


def test_load_check_needs_the_files_only_if_the_loader_would_see_a_change(project):
    card = build_then_keep_only_the_card(project, {"README.md": CARD.format(""), "a.gguf": "GGUF"}, "load-check")
    project.write("dist/README.md", f"{card.replace('mit', 'apache-2.0')}A better text.")
    assert project.build("--allow-missing").ran == ["gate"]
    project.write("dist/README.md", configs(train="*"))
    assert "a.gguf" in project.build("--allow-missing", exit=1).stderr
