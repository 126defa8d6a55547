import hashlib
import json
import os
import random
import re
import subprocess

import pytest
import yaml
from safetensors import safe_open

from releasebuild.checkpoints import shards as shard_writer
from support.checkpoints import (
    LFS_POINTER,
    Stored,
    f32,
    failure,
    layers,
    load_tensors,
    notes,
    safetensors_file,
    use_step,
    write_sharded,
)
from support.seed import SEED

pytestmark = pytest.mark.usefixtures("one_job")

SMALL = safetensors_file(layers(2))
INDEX = "model.safetensors.index.json"


def reshard(project, **options):
    use_step(project, "safetensors-reshard", **options)
    return project


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_shards_index_and_manifest(project):
    tensors = {**layers(5), "mask": Stored("BOOL", [3], b"\1\0\1"), "steps": Stored("I64", [], bytes(8))}
    source = project.write("src/model.safetensors", safetensors_file(tensors, {"author": "team"}))
    project.write("src/config.json", "{}")
    reshard(project, max_shard_size=1200).build()

    shards = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
    assert project.files("out") == ["README.md", "config.json", *shards, INDEX, "reshard_manifest.json"]
    assert load_tensors(project.root / "out") == tensors
    assert safe_open(project.root / "out" / shards[2], "np").metadata() == {"author": "team", "format": "pt"}
    held = {shard: load_tensors(project.root / "out" / shard) for shard in shards}
    assert json.loads(project.read(f"out/{INDEX}")) == {
        "metadata": {"total_size": 2011},
        "weight_map": {name: shard for shard in shards for name in held[shard]},
    }

    def listed(name):
        return {"name": name, "bytes": len(project.read(f"out/{name}")), "sha256": sha256(project.read(f"out/{name}"))}

    assert json.loads(project.read("out/reshard_manifest.json")) == {
        "spec": {
            "max_shard_bytes": 1200,
            "tensor_count": 7,
            "raw_tensor_bytes": 2011,
            "shard_count": 3,
            "prefix": "model",
            "kind": "checkpoint",
            "base_model": None,
        },
        "source_file_sha256": {"model.safetensors": sha256(source.read_bytes())},
        "output_shards": [{**listed(shard), "tensor_count": len(held[shard])} for shard in shards],
        "small_files": [listed("README.md"), listed("config.json")],
        "tensor_sha256": {name: sha256(tensor.data) for name, tensor in tensors.items()},
        "output_index_sha256": listed(INDEX)["sha256"],
        "read_back": True,
        "dropped": [],
        "tied": [],
    }
    assert project.build().ran == []


@pytest.mark.slow
def test_tensors_of_several_chunks_give_the_same_bytes_with_any_number_of_jobs(project):
    rng = random.Random(SEED)
    tensors = {name: Stored("U8", [2_500_001], rng.randbytes(2_500_001)) for name in "ab"}
    project.write("src/model.safetensors", safetensors_file(tensors))
    reshard(project, max_shard_size="3MB").build("-j", "1")
    lock = project.read("release.lock")
    assert project.build("-B", "-j", "2").ran == ["weights"]
    assert project.read("release.lock") == lock
    assert load_tensors(project.root / "out") == tensors
    assert json.loads(project.read("out/reshard_manifest.json"))["tensor_sha256"]["b"] == sha256(tensors["b"].data)


def test_the_limit_counts_the_header_to_the_byte(project):
    project.write("src/model.safetensors", safetensors_file(layers(30, 9)))
    reshard(project).build()
    size = len(project.read("out/model.safetensors"))
    reshard(project, max_shard_size=size).build()
    assert project.files("out") == ["README.md", "model.safetensors", "reshard_manifest.json"]
    reshard(project, max_shard_size=size - 1).build()
    assert len(load_tensors(project.root / "out/model-00001-of-00002.safetensors")) == 29
    assert "model.safetensors" not in project.files("out")


def test_an_oversize_tensor_is_named_with_the_size_that_fits(project):
    project.write("src/model.safetensors", safetensors_file({"a": f32(2), "embedding": f32(500), "z": f32(2)}))
    message = failure(reshard(project, max_shard_size=1000))
    assert "'embedding'" in message
    fitting = int(re.search(r"at least (\d+)", message)[1])
    assert "'embedding'" in failure(reshard(project, max_shard_size=fitting - 1))
    reshard(project, max_shard_size=fitting).build()

    assert "own shard" in notes(reshard(project, max_shard_size=1000, oversize="own-shard").build())
    assert list(load_tensors(project.root / "out/model-00002-of-00003.safetensors")) == ["embedding"]


def test_a_sharded_source_keeps_its_extra_keys_and_gets_the_right_total(project):
    write_sharded(project, "src", [{"a": f32(2)}, {"b": f32(3)}], metadata={"total_size": 1, "note": "x"}, custom=[1])
    [warning] = reshard(project, always_index=True).build().warnings
    assert "total_size" in warning
    assert json.loads(project.read(f"out/{INDEX}")) == {
        "metadata": {"total_size": 20, "note": "x"},
        "custom": [1],
        "weight_map": dict.fromkeys("ab", "model-00001-of-00001.safetensors"),
    }
    assert len(json.loads(project.read("out/reshard_manifest.json"))["source_file_sha256"]) == 3


def test_a_whole_repository(project):
    for name in ("unet/diffusion_pytorch_model.fp16", "unet/diffusion_pytorch_model", "text/llama-3.1-8b"):
        project.write(f"src/{name}.safetensors", SMALL)
    carried = ["readme.md", "onnx/model.onnx", "scheduler/scheduler_config.json", "text/tokenizer.bin"]
    left_out = [
        "text/tf_model.h5",
        "unet/diffusion_pytorch_model.fp16.bin",
        "text/reshard_manifest.json",
        "optimizer.pt",
    ]
    for name in (*carried, *left_out, "checkpoint-5/model.safetensors"):
        project.write(f"src/{name}", name)

    run = reshard(project).build()

    assert set(project.files("out")) == {
        *carried,
        "text/model.safetensors",
        "text/reshard_manifest.json",
        "unet/diffusion_pytorch_model.fp16.safetensors",
        "unet/diffusion_pytorch_model.safetensors",
        "unet/reshard_manifest.fp16.json",
        "unet/reshard_manifest.json",
    }
    assert all(name in notes(run) for name in (*left_out, "checkpoint-5/"))
    manifest = json.loads(project.read("out/text/reshard_manifest.json"))
    assert [file["name"] for file in manifest["small_files"]] == ["tokenizer.bin"]


def test_prefix_and_variant_without_sidecars_or_card(project):
    project.write("src/model.safetensors", SMALL)
    project.write("src/config.json", "{}")
    reshard(project, prefix="net", variant="fp16", always_index=True, sidecars=False, card=False, verify=False).build()
    names = ["net.fp16-00001-of-00001.safetensors", "net.safetensors.index.fp16.json", "reshard_manifest.fp16.json"]
    assert project.files("out") == names
    assert json.loads(project.read(f"out/{names[2]}"))["read_back"] is False


def test_source_picks_among_checkpoints_and_the_others_may_be_broken(project):
    write_sharded(project, "src", [{"a": f32(2)}, {"b": f32(3)}])
    project.write("src/model.safetensors", LFS_POINTER)
    message = failure(reshard(project))
    assert f"src/model.safetensors, src/{INDEX}" in message
    assert "matches no checkpoint" in failure(reshard(project, source="best*"))
    assert "model.safetensors" in notes(reshard(project, source="*.index.json").build())
    assert set(load_tensors(project.root / "out")) == {"a", "b"}


def test_an_adapter_is_never_sharded(project):
    project.write("src/adapter_model.safetensors", SMALL)
    assert "PEFT" in failure(reshard(project, max_shard_size=600))
    reshard(project).build()
    assert "adapter_model.safetensors" in project.files("out")


def test_the_card_keeps_text_as_text_and_its_command_verifies(project):
    project.write("src/a $(touch x)\n```/model.safetensors", SMALL)
    project.write("src/config.json", "{}")
    base_model = 'org/x: "y"\n---\nlicense: mit 🙂\u2028'
    reshard(project, kind="lora_v2 <b>*x*</b>\n# more", base_model=base_model).build()
    card = project.read("out/README.md").decode()
    assert yaml.safe_load(card.split("\n---\n")[0]) == {"base_model": base_model, "tags": ["safetensors"]}
    assert "\n# lora_v2 &lt;b&gt;\\*x\\*&lt;/b&gt; \\# more\n" in card
    assert "2 tensors" in card
    command = card.split("\n```sh\n")[1].split("\n```\n")[0]
    subprocess.run(["sh", "-c", command], cwd=project.root / "out", check=True, capture_output=True)
    assert "x" not in project.files("out")


SECOND = "model-00002-of-00002.safetensors"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (SECOND, None, f"{INDEX}: needs shards that are missing from the inputs: {SECOND}"),
        (SECOND, LFS_POINTER, f"{SECOND}: is a Git LFS pointer"),
        (SECOND, safetensors_file({"b": f32(3)})[:-1], f"{SECOND}: is truncated"),
        (SECOND, safetensors_file({"a": f32(2), "b": f32(3)}), "'a' is in two shards"),
        (SECOND, safetensors_file({"b": f32(3)}, {"step": "2"}), "metadata conflicts"),
        ("model-00003-of-00003.safetensors", SMALL, "00003.safetensors: is a numbered shard that no index"),
        (INDEX, None, "no index among the inputs"),
        (INDEX, b"{", f"{INDEX}: the index is not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_source_fails_and_the_earlier_release_stays(project, name, content, expected):
    write_sharded(project, "src", [{"a": f32(2)}, {"b": f32(3)}])
    project.write("src/model-00001-of-00002.safetensors", safetensors_file({"a": f32(2)}, {"step": "1"}))
    reshard(project).build()
    if content is None:
        (project.root / "src" / name).unlink()
    else:
        project.write(f"src/{name}", content)
    assert expected in failure(project)
    assert load_tensors(project.root / "out") == {"a": f32(2), "b": f32(3)}


def test_no_checkpoint_or_an_empty_one(project):
    project.write("src/pytorch_model.bin", "x")
    assert "no safetensors checkpoint" in failure(reshard(project))
    project.write("src/model.safetensors", safetensors_file({}))
    assert "empty" in failure(project)


def test_the_output_may_not_be_the_source_folder(project):
    project.write("src/model.safetensors", SMALL)
    assert "overlaps" in failure(reshard(project, output="src", max_shard_size=600))
    assert project.files("src") == ["model.safetensors"]


@pytest.mark.parametrize("option", [{"prefix": "../x"}, {"prefix": ""}, {"variant": "a/b"}])
def test_a_name_that_is_no_file_name_is_a_bad_spec(project, option):
    [error] = reshard(project, **option).build(exit=2).errors
    assert next(iter(option)) in error


def test_read_back_finds_a_shard_that_the_disk_changed(project, monkeypatch):
    read_header = shard_writer.read_header

    def damage_then_read(file):
        with open(file.name, "r+b") as shard:
            shard.seek(-1, os.SEEK_END)
            shard.write(b"?")
        return read_header(file)

    monkeypatch.setattr(shard_writer, "read_header", damage_then_read)
    project.write("src/model.safetensors", SMALL)
    assert "'layer.1.weight' reads back differently" in failure(reshard(project))
    assert project.files("out") == []


@pytest.mark.parametrize(("size", "rival"), [("1kB", "model.safetensors"), ("1GB", "model.safetensors.index.json")])
def test_a_stray_file_that_a_loader_would_prefer_is_refused(project, size, rival):
    project.write("src/model.safetensors", safetensors_file(layers(4)))
    project.write(f"out/{rival}", b"from an export by hand")
    use_step(project, "safetensors-reshard", max_shard_size=size)
    assert failure(project).startswith(f"out/{rival}: is not from this step, and a loader would take it")
    assert project.files("out") == [rival]
