import hashlib
import io
import json
import string
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from releasebuild.checks.catalogue import built_in_rules

TOKEN = "hf_" + string.ascii_letters[:34]
CARD = "---\nlicense: mit\n---\n# A model\n"
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
INDEX = "model.safetensors.index.json"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"


def shard(name, value=1.0):
    return save({name: np.full(4, value, "float32")}, {"format": "pt"})


def index(**weight_map):
    return json.dumps({"metadata": {"total_size": 32}, "weight_map": weight_map})


def torch_zip():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02}.")
    return buffer.getvalue()


def release(project, changes, options="", folder="model"):
    """A sound release with these files replaced, or removed where the content is None."""
    files = {
        "README.md": CARD,
        "tokenizer.json": "{}",
        FIRST: shard("a"),
        SECOND: shard("b"),
        INDEX: index(a=FIRST, b=SECOND),
    }
    for name, content in (files | changes).items():
        if content is not None:
            project.write(f"{folder}/{name}", content)
    return project.spec(f'[steps.gate]\nuses = "release-check"\ninputs = "{folder}"\n{options}\n')


def check(project, changes, options="", *, exit):
    release(project, changes, options)
    return project.build("-j", "1", exit=exit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "options", "gate", "named"),
    [
        pytest.param({SECOND: None}, "", "gate", SECOND, id="missing shard"),
        pytest.param({SECOND: shard("b")[:-1]}, "", "weights", SECOND, id="truncated shard"),
        pytest.param({INDEX: index(a=FIRST, b=SECOND, c=SECOND)}, "", "weights", INDEX, id="tensor in no shard"),
        pytest.param({SECOND: shard("b", np.nan)}, "", "weights", SECOND, id="NaN"),
        pytest.param({"model.safetensors": shard("a")}, "", "weights", "model/model.safetensors", id="stale weights"),
        pytest.param({"spiece.model": POINTER}, "", "gate", "spiece.model: is a Git LFS pointer", id="LFS pointer"),
        pytest.param({"optimizer.pt": "x"}, "", "gate", "optimizer.pt: is training state", id="optimizer state"),
        pytest.param({".env": "A=1"}, "", "gate", "model/.env", id=".env"),
        pytest.param({"up.py": f"\nlogin('{TOKEN}')"}, "", "gate", "up.py: holds a Hugging Face", id="token"),
        pytest.param({"README.md": "# A model"}, "", "gate", "no LICENSE", id="no licence"),
        pytest.param({"tokenizer.json": None}, 'require = "tokenizer.json"', "gate", "tokenizer.json", id="required"),
        pytest.param(
            {"SHA256SUMS": f"{hashlib.sha256(b'old').hexdigest()}  {FIRST}\n"}, "", "gate", FIRST, id="old checksums"
        ),
    ],
)
def test_each_fault_that_releases_have_shipped_with_fails_a_gate(project, changes, options, gate, named):
    release(project, changes, f'{options}\n[steps.weights]\nuses = "model-check"\ninputs = "model"')
    errors = project.build("-k", "-j", "1", exit=1).json["steps"][gate]["errors"]
    assert any(named in error["message"] for error in errors)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"README.md": "", "LICENSE": "MIT"}, "", "README.md is missing or empty"),
        ({"README.md": "# A model", "LICENSE": ""}, "", "no licence"),
        ({"vocab.txt": ""}, 'require = "vocab.txt"', "vocab.txt: is required, but empty"),
        ({"pytorch_model.bin": torch_zip()}, "", "pytorch_model.bin: is a pickle"),
        ({"weights.dat": torch_zip()}, "", "weights.dat: is a pickle"),
        ({"old.bin": bytes.fromhex("80028a0a6cfc9c46f9206aa850192e")}, "", "old.bin: is a pickle"),
        ({"LAST.CKPT": "x"}, "", "LAST.CKPT: is a pickle"),
        ({"checkpoint-500/notes.md": "x"}, "", "checkpoint-500/notes.md: is training state"),
        ({".ssh/id_ed25519": "x"}, "", "id_ed25519: is named like a private key"),
        ({"a.pem": "-----BEGIN RSA " + "PRIVATE KEY-----\nAAAA\n"}, "", "a.pem: holds a private key on line 1"),
        ({"log.txt": f"\r\n{TOKEN}".encode("utf-16")}, "", "log.txt: holds a Hugging Face access token on line 2"),
        ({"config.json": '{\n"a": 1,\n'}, "", "config.json: is not valid JSON"),
        ({"train.jsonl": '{}\n{"a'}, "", "at line 2"),
        (
            {"train-00.tar": "x", "train-03.tar": "x"},
            "",
            "train-01.tar is missing from the numbered shards, along with",
        ),
        ({"big": "x" * 1001}, 'max_file_size = "1kB"', "big: has 1,001 bytes"),
        ({"debug.log": "x", "a.pt": torch_zip()}, 'forbid = "*.log"', "debug.log: matches a pattern in forbid"),
        ({"SHA256SUMS": f"{'0' * 64}  gone.txt\n"}, "", "lists gone.txt, which is missing"),
        ({}, 'allow = "*"', "nothing is checked"),
        ({"README.md": "---\nlicense: mit\nname: x: y\n---\n"}, "", "not allowed here at line 3 [front-matter]"),
        ({"README.md": "---\nlicense: mit\nlicense: other\n---\n"}, "", "the key license is repeated"),
        ({"README.md": "---\n- mit\n---\n", "LICENSE": "MIT"}, "", "is not a YAML table"),
        ({"README.md": CARD.encode("utf-16")}, "", "is not UTF-8"),
        ({"README.md": CARD.replace("license", "License")}, "", "would not see the licence"),
        ({"README.md": CARD.replace("license", "licence"), "LICENSE": "MIT"}, "", "would not see the licence"),
        ({"README.md": CARD.replace("mit\n---", "mit\n...")}, "", "would not see the licence"),
        ({"README.md": CARD.replace("mit\n---", "mit\n")}, "", "would not see the licence"),
        ({"README.md": f"<!-- generated -->\n{CARD}"}, "", "would not see the licence"),
        ({"README.md": CARD.replace("mit", "Apache 2.0")}, "", "would not know the license 'Apache 2.0'"),
        ({"model-00001-of-00001.safetensors": shard("a")}, "", "shards of 2 exports lie side by side"),
        ({"config.json": "{}\n{}\n"}, "", "config.json: is not valid JSON: Extra data"),
        ({"rows.json": '{}\n{}\n{"a'}, "", "at line 3"),
        ({"MD5SUMS": f"{'0' * 32}  tokenizer.json\n"}, "", "tokenizer.json: does not have the digest that model/MD5"),
        ({"md5sum.txt": f"MD5 (gone) = {'0' * 32}\n"}, "", "lists gone, which is missing"),
        ({"tokenizer.json.sha1": "0" * 40}, "", "tokenizer.json: does not have the digest"),
        ({"sums/checksums.txt": f"{'0' * 128} *./tokenizer.json\r\n"}, "", "tokenizer.json: does not have the digest"),
    ],
)
def test_each_mistake_is_one_error(project, changes, options, cause):
    [error] = check(project, changes, options, exit=1).errors
    assert cause in error


def test_names_that_differ_only_in_case_collide(project):
    project.write("other/readme.MD", "x")
    release(project, {})
    project.spec('[steps.gate]\nuses = "release-check"\ninputs = ["model/*", "other/*"]')
    [error] = project.build("-j", "1", exit=1).errors
    assert "readme.MD: collides with README.md" in error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"README.md": CARD.replace("\n", "\r\n").encode("utf-8-sig"), "a.json": "{}".encode("utf-8-sig")}, ""),
        ({"README.md": None, "Readme.txt": "A model", "Licence.md": "MIT"}, ""),
        ({"README.md": None}, 'require = ["/tokenizer.json", "model/*.safetensors"]'),
        ({"optimizer.py": "x", "scheduler/scheduler_config.json": "{}", ".env.example": "A=", "__init__.py": ""}, ""),
        ({"openvino_model.bin": b"\0\1", "cacert.pem": "-----BEGIN CERTIFICATE-----\n", "a.json": "[Infinity]"}, ""),
        ({"pytorch_model.bin": torch_zip(), "tests/bad.json": "{"}, 'allow = ["*.bin", "tests/"]'),
        ({"train-00.tar": "x", "train-02.tar": "x"}, 'allow = "train-01.tar"'),
        ({"SHA256SUMS": f"{hashlib.sha256(b'{}').hexdigest()}  tokenizer.json\n"}, ""),
        ({"MD5SUMS": f"{hashlib.md5(b'{}').hexdigest().upper()}  tokenizer.json\n"}, ""),
        ({"B2SUMS": f"{hashlib.blake2b(b'{}').hexdigest()}  tokenizer.json\n", "checksums.txt": "See the wiki"}, ""),
        ({"README.md": "---\nlicense: [mit, cc0-1.0]\nbase_model: [gpt2, a-b/c.d]\n---"}, ""),
        ({"README.md": "Title\n---\nLicense: MIT\n\n---\n", "LICENSE": "MIT", "docs/README.md": "---\n[\n---\n"}, ""),
        ({"eval.json": "{}", "results.csv": "a\n1\n", "test/notes.txt": "x", "rows.json": "{}\n\n{}\n"}, ""),
        ({"a.pt": "x", "notes.txt": ""}, 'ignore = ["pickle", "empty-file"]'),
    ],
)
def test_no_false_alarm(project, changes, options):
    assert check(project, changes, options, exit=0).warnings == []


def test_the_folder_that_is_released_may_be_named_like_training_state(project):
    release(project, {}, folder="runs/checkpoint-500")
    assert project.build().ran == ["gate"]


def test_findings_come_together_every_time_and_never_echo_a_token(project):
    for _ in range(2):
        run = check(project, {".env": f"HF_TOKEN={TOKEN}", "a.json": f'{{"token": {TOKEN}}}'}, exit=1)
        assert len(run.errors) == 4
        assert TOKEN[3:] not in run.stdout + run.stderr


def test_a_finding_in_a_large_file_is_remembered_under_the_right_name(project):
    files = {"a.txt": "\n" * 100_000, "b.txt": "small", "c.txt": "\n" * 2_000_000 + TOKEN}
    for _ in range(2):
        assert check(project, files, exit=1).errors == [
            "model/c.txt: holds a Hugging Face access token on line 2000001 [credential]"
        ]


def test_an_empty_file_is_a_warning(project):
    assert check(project, {"notes.txt": ""}, exit=0).warnings == ["model/notes.txt: is empty [empty-file]"]


@pytest.mark.parametrize("path", ["/scratch/base", "./base", "runs/42/last", "C:\\base"])
def test_a_local_base_model_is_a_warning(project, path):
    [warning] = check(project, {"README.md": f"---\nlicense: mit\nbase_model: {path}\n---\n"}, exit=0).warnings
    assert warning.endswith("base_model in its front matter is not the id of a repository [base-model]")


def test_ignore_accepts_one_kind_of_finding_and_refuses_an_unknown_name(project):
    files = {"a.pt": "x", ".env": "A=1"}
    assert check(project, files, 'ignore = "pickle"', exit=1).errors == [
        "model/.env: is a file for secrets [secret-file]"
    ]
    assert "did you mean pickle?" in check(project, files, 'ignore = "pickles"', exit=2).stderr


def test_the_manual_lists_every_finding():
    page = (Path(__file__).parents[2] / "docs/steps/release-check.md").read_text()
    assert [rule.name for rule in built_in_rules("release-check") if f"| `{rule.name}` |" not in page] == []


def test_a_crowded_folder_is_a_warning(project, monkeypatch):
    monkeypatch.setattr("releasebuild.checks.release.layout.MAX_FOLDER_ENTRIES", 5)
    [warning] = check(project, {"sub/a": "x", "sub/b": "x"}, exit=0).warnings
    assert warning.startswith("model has 6 entries")
