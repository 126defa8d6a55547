import json
import shutil
import zipfile

import pytest

from support.checkpoints import (
    CASES,
    LFS_POINTER,
    call,
    f32,
    failure,
    instance,
    load_tensors,
    notes,
    torch_zip,
    use_step,
    view,
)

pytestmark = pytest.mark.usefixtures("one_job")

FIRST, SECOND = f32(4), f32(4, start=4)


def convert(project, value=None, **options):
    if value is not None:
        project.write("src/last.pt", torch_zip(value))
    use_step(project, "torch-zip-convert", **options)
    return project


def converted(project, value=None, **options):
    convert(project, value, **options).build()
    return load_tensors(project.root / "out")


def manifest(project):
    return json.loads(project.read("out/reshard_manifest.json"))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/case.json")))
def test_case(project, monkeypatch, name):
    monkeypatch.chdir(project.root)
    case = json.loads((CASES / name / "case.json").read_text())
    for file in case["input"]:
        shutil.copy(CASES / name / file, project.root)
    options = {"inputs": case["input"]}
    if case["verdict"] != "convert":
        message = failure(convert(project, **options))
        assert message.startswith("model.pt: ")
        assert any(word in message.lower() for word in case["words"]), message
        assert project.files("out") == []
    if case["verdict"] == "choose":
        options["select"] = case["select"]
    if case["verdict"] != "refuse":
        assert converted(project, **options) == load_tensors(CASES / name / "expected.safetensors")
    assert not (project.root / case.get("must_not_create", "unpickled")).exists()


TRAINING = {
    "epoch": 3,
    "state_dict": {"w": view(), "note": "text"},
    "optimizer": {"state": {0: {"m": view("1"), "v": view("1")}, 1: {"m": view("1")}}},
}


def test_candidates_are_listed_with_counts_and_sizes(project):
    lines = [" ".join(line.split()) for line in failure(convert(project, TRAINING)).splitlines()]
    assert lines == [
        "src/last.pt: holds tensors in 2 places",
        "state_dict 1 tensor 16 B",
        "optimizer.state 3 tensors 48 B",
        'choose one, for example: select = "state_dict"',
    ]


def test_what_is_not_converted_is_listed(project):
    assert "epoch, optimizer, note" in notes(convert(project, TRAINING, select="state_dict").build())
    assert manifest(project)["dropped"] == ["epoch", "note", "optimizer"]


def test_selecting_nested_mappings_joins_their_keys(project):
    [warning] = convert(project, TRAINING, select="optimizer.state").build().warnings
    assert "joined with dots" in warning
    assert load_tensors(project.root / "out") == {"0.m": SECOND, "0.v": SECOND, "1.m": SECOND}


def test_keys_that_hold_dots(project):
    value = {"a.b": {"w": view()}, "a": {"b": {"w": view("1")}}, "c.d": {"x": view()}}
    assert 'select = ["a.b"] or select = ["a", "b"]' in failure(convert(project, value, select="a.b"))
    assert converted(project, select=["a", "b"]) == {"w": SECOND}
    assert converted(project, select="c.d") == {"x": FIRST}


def test_drop_and_strip_prefix(project):
    sparse = call("torch._utils._rebuild_sparse_tensor")
    value = {"_orig_mod.module.module.w": view(), "module.b": view("1"), "module.head.0": sparse, "loss.w": view()}
    options = {"strip_prefix": ["module.", "_orig_mod."], "drop": ["head.*", "loss.w"]}
    assert converted(project, value, **options) == {"module.w": FIRST, "b": SECOND}
    assert manifest(project)["dropped"] == ["loss.w", "module.head.0"]


def test_wrapper_prefixes_draw_a_warning_until_they_are_stripped(project):
    [warning] = convert(project, {"module._orig_mod.w": view()}).build().warnings
    assert "module. and _orig_mod." in warning
    assert convert(project, strip_prefix=["module.", "_orig_mod."]).build().warnings == []


def test_tied_tensors_can_be_dropped_but_overlapping_views_stay(project):
    value = {"embed": view(), "head": view(), "half": view(shape=(2,)), "equal": view("1")}
    assert set(converted(project, value, tied="drop")) == {"embed", "half", "equal"}
    assert manifest(project)["tied"] == [{"name": "head", "same_as": "embed"}]


MODULE = instance("app.Net", {"_parameters": {"w": view()}, "_modules": {}})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        (TRAINING, {"select": "statedict"}, "did you mean state_dict?"),
        (TRAINING, {"select": "epoch"}, "type int with no tensors"),
        (TRAINING, {"select": "state_dict.w"}, "single tensor"),
        ({"w": view()}, {"drop": "x*"}, "drop has 'x*', which matches no tensor"),
        ({"w": view()}, {"drop": "*"}, "no tensors are left"),
        ({"w": view()}, {"strip_prefix": "x."}, "strip_prefix has 'x.', which matches no tensor"),
        ({"model.w": view()}, {"strip_prefix": "model"}, "turns 'model.w' into '.w'"),
        ({"w": view(), "x.w": view()}, {"strip_prefix": "x."}, "'w' and 'x.w' collide"),
        ({"a.b": view(), "a": {"b": view()}}, {"select": ""}, "both be named 'a.b'"),
        ({"__metadata__": view()}, {}, "'__metadata__', which safetensors cannot hold"),
        ({"\ud800": view()}, {}, "which safetensors cannot hold"),
        ({"epoch": 1}, {}, "no tensors"),
        ([view(), view()], {}, "not in a mapping of names"),
        ({"model": MODULE, "epoch": 1}, {}, "save its state_dict()"),
        ({"w": view(shape=(2**40,), strides=(0,))}, {}, "beyond the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(project, value, options, expected):
    assert expected in failure(convert(project, value, **options))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_views_of_one_flat_buffer_across_shards(project, compression):
    value = {f"w{number}": view(count=400, offset=100 * number, shape=(100,)) for number in range(4)}
    project.write("src/last.pt", torch_zip(value, {"0": f32(400).data}, compression))
    assert converted(project, max_shard_size=1000) == {f"w{n}": f32(100, start=100 * n) for n in range(4)}


def test_a_flipped_bit_is_found_in_a_storage_that_only_views_use(project):
    data = torch_zip({"a": view(shape=(1,)), "b": view(offset=1, shape=(1,))})
    project.write("src/last.pt", data.replace(FIRST.data, FIRST.data[:-1] + b"?"))
    assert "CRC" in failure(convert(project))


def test_a_trainer_folder(project):
    project.write("src/pytorch_model.bin", torch_zip({"w": view()}))
    project.write("src/2_Dense/head.bin", torch_zip({"w": view("1")}))
    for name in (
        "config.json",
        "tokenizer.bin",
        "training_args.bin",
        "checkpoint-5/pytorch_model.bin",
        "model.safetensors",
    ):
        project.write(f"src/{name}", name)
    assert converted(project, card=False) == {"w": FIRST}
    weights = [
        f"{folder}{name}" for folder in ("", "2_Dense/") for name in ("model.safetensors", "reshard_manifest.json")
    ]
    assert set(project.files("out")) == {"config.json", "tokenizer.bin", *weights}


def test_a_checkpoint_is_known_by_its_content(project):
    project.write("src/weights", torch_zip({"w": view()}))
    project.write("src/config.json", "{}")
    assert converted(project) == {"w": FIRST}


def test_a_pointer_in_place_of_any_bin_file_is_refused(project):
    project.write("src/head/weights.bin", LFS_POINTER)
    assert "src/head/weights.bin: is a Git LFS pointer" in failure(convert(project, {"w": view()}))


def test_bin_shards_must_agree_with_their_index(project):
    shutil.copytree(CASES / "sharded_bin", project.root / "src")
    project.write("src/pytorch_model-00002-of-00002.bin", torch_zip({"other": view()}))
    assert "no shard holds it" in failure(convert(project))
