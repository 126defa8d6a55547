"""What `init` makes of checkpoints, models and training runs."""

import json
import shutil

import pytest

from support import checkpoints, ranks
from support.checkpoints import f32, layers, load_tensors, safetensors_file, torch_zip, view
from support.layouts import PAPERS, release, write

pytestmark = pytest.mark.usefixtures("one_job")

CONFIG = '{"model_type": "toy", "architectures": ["Toy"]}'
PICKLE = torch_zip({"w": view("0")})
OTHER_PICKLE = torch_zip({"w": view("1")})


def trainer_save(project, folder, count=None, best=None):
    """What the Trainer writes. The model has `count` layers, and is absent without that."""
    files = {
        "config.json": CONFIG,
        "tokenizer.json": json.dumps({"saved_in": folder}),
        "trainer_state.json": json.dumps({"best_model_checkpoint": best}),
        **dict.fromkeys(["optimizer.pt", "scheduler.pt", "rng_state_0.pth", "training_args.bin"], PICKLE),
        **({"model.safetensors": safetensors_file(layers(count))} if count else {}),
    }
    write(project, {f"{folder}/{name}": content for name, content in files.items()})


def released(project):
    """The files that the release has from the folder, besides weights and papers."""
    own = ("LICENSE", "README.md", "SHA256SUMS", "model.safetensors", "reshard_manifest.json")
    return [name for name in project.files("dist/model") if name not in own]


def test_accelerates_state_stays_behind_and_the_audit_passes(project):
    write(project, {**PAPERS, "config.json": CONFIG, "model.safetensors": safetensors_file(layers(1))})
    write(project, dict.fromkeys(["sampler.bin", "sampler_1.bin", "random_states_0.pkl"], PICKLE))
    assert release(project, "model").left_out == ["random_states_0.pkl", "sampler.bin", "sampler_1.bin"]


def test_a_hub_model(project):
    write(project, PAPERS)
    project.write("config.json", "{}")
    project.write("model.safetensors", safetensors_file(layers(2)))
    project.write(".env", "SECRET=1")
    doubts, _, steps = release(project, "model")
    assert doubts == []
    assert {"model-check", "release-check"} <= {step["uses"] for step in steps.values()}
    assert project.files("dist/model") == [
        *("LICENSE", "README.md", "SHA256SUMS", "config.json", "model.safetensors", "reshard_manifest.json")
    ]


def test_a_checkpoint_with_model_and_ema_weights_says_what_it_chose(project):
    write(project, PAPERS)
    project.write("last.pt", torch_zip({"ema": {"module.w": view("1")}, "model": {"module.w": view("0")}}))
    [doubt], _, steps = release(project, "model")
    assert "last.pt holds weights in 2 places: model " in doubt
    assert (steps["weights"]["select"], list(load_tensors(project.root / "dist/model"))) == ("model", ["w"])
    assert b"# CHECK: last.pt holds weights in 2 places" in project.read("release.toml")
    assert b'# select = "ema"' in project.read("release.toml")


def test_the_readme_beside_a_checkpoint_goes_with_it(project):
    write(project, PAPERS)
    project.write("run/last.pt", torch_zip({"w": view()}))
    project.write("run/README.md", "# The model\n")
    assert release(project, "model").doubts == []
    assert project.read("dist/model/README.md") == b"# The model\n"
    assert "LICENSE" in project.files("dist/model")


def test_its_gates_see_a_stray_file_in_the_folder_to_upload(project):
    write(project, PAPERS)
    project.write("last.pt", torch_zip({"w": view()}))
    release(project, "model")
    project.write("dist/model/.env", "SECRET=1")
    assert "dist/model/.env" in project.build(exit=1).errors[0]


def test_what_goes_with_a_model_and_is_no_part_of_one_is_named(project):
    write(project, PAPERS)
    for name in ("config.json", "tokenizer.json", "data/private.csv", "train.py", "SHA256SUMS"):
        project.write(name, "{}")
    project.write("model.safetensors", safetensors_file(layers(2)))
    assert release(project, "model").doubts == [
        "left out of the release: SHA256SUMS",
        "released with the model, unless you exclude them: data/private.csv, train.py",
    ]


def test_averaged_weights_under_a_prefix_are_named(project):
    write(project, PAPERS)
    project.write("last.ckpt", torch_zip({"state_dict": {"model.w": view("0"), "model_ema.w": view("1")}}))
    assert release(project, "model").doubts == [
        "last.ckpt holds averaged weights too, under model_ema. All are released."
    ]


def test_a_trainer_folder_releases_the_final_model(project):
    write(project, PAPERS)
    for folder, count in (("out", 3), ("out/checkpoint-500", 2)):
        project.write(f"{folder}/config.json", "{}")
        project.write(f"{folder}/model.safetensors", safetensors_file(layers(count)))
        project.write(f"{folder}/training_args.bin", torch_zip({}))
    project.write("out/checkpoint-500/optimizer.pt", torch_zip({"state": {"w": view()}}))
    release(project, "model")
    assert load_tensors(project.root / "dist/model") == layers(3)
    assert not any("checkpoint" in name or name.endswith(".bin") for name in project.files("dist"))


@pytest.mark.parametrize("case", ["training_checkpoint", "legacy", "sharded_bin", "ddp_compile_prefixes"])
def test_real_checkpoints_without_a_readme(project, case):
    for path in (checkpoints.CASES / case).rglob("*"):
        if path.is_file() and "expected" not in path.name:
            project.write(f"run/{path.name}", path.read_bytes())
    doubts = release(project, "model").doubts
    assert any("no README.md and no LICENSE" in doubt for doubt in doubts)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        *((name, b"", "is empty") for name in ("model.safetensors", "a/pytorch_model.bin", "a.ckpt", "model.pkl")),
        ("checkpoint.tar", b"", "is empty"),
        ("weights.bin", PICKLE[:-30], "is truncated"),
        ("a.pt", checkpoints.LFS_POINTER, "is a Git LFS pointer"),
        ("a.pt", torch_zip({}), "holds a value of type dict with no tensors"),
        ("a.pt", torch_zip({"optimizer": {"w": view()}}), "holds no model, only optimizer"),
        ("a.safetensors", safetensors_file({}), "is an empty checkpoint"),
        ("model-00001-of-00002.safetensors", safetensors_file(layers(1)), "is a numbered shard that no index"),
        ("model/config.json", CONFIG, "describes a model, but there are no weights"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_cannot_be_read_is_an_error_and_no_archive(project, name, content, cause):
    write(project, {**PAPERS, name: content, "notes.txt": "text"})
    assert f"{name}: {cause}" in project.run("init", exit=1).stderr
    assert not (project.root / "release.toml").exists()


def test_weights_in_a_format_of_another_runtime_go_into_an_archive(project):
    write(project, {**PAPERS, "config.json": CONFIG, "model.tflite": "graph"})
    assert release(project, "archive").left_out == []


@pytest.mark.parametrize("name", ["model.onnx", "onnx/model.onnx"])
def test_an_onnx_graph_is_released_in_a_folder_with_its_config(project, name):
    graph = b"\x08\x09\x3a\x03\x12\x01g\x42\x02\x10\x12"  # IR version 9, an empty graph named g, and opset 18
    write(project, {**PAPERS, "config.json": CONFIG, name: graph})
    assert release(project, "model").left_out == []
    assert released(project) == ["config.json", name]


@pytest.mark.parametrize(
    ("name", "content"), [("best.pt", b""), ("resnet.pt", PICKLE[:-30] + bytes(900))], ids=["0", "1"]
)
def test_a_damaged_checkpoint_is_not_passed_over_for_another(project, name, content):
    write(project, {name: content, "other.pt": PICKLE})
    assert f"error: {name}: " in project.run("init", exit=1).stderr


def test_it_does_not_guess_between_a_single_file_and_shards(project):
    write(project, {**PAPERS, "model/config.json": CONFIG, "model/model.safetensors": safetensors_file(layers(3))})
    checkpoints.write_sharded(project, "model", [{"a": f32(2)}, {"b": f32(2)}], metadata={})
    assert "one of them is stale" in project.run("init", exit=1).stderr
    assert release(project, "model", "model/model.safetensors.index.json").left_out == ["model/model.safetensors"]
    assert sorted(load_tensors(project.root / "dist/model")) == ["a", "b"]


def test_a_larger_file_of_one_tensor_is_passed_over(project):
    write(project, {**PAPERS, "features.pt": torch_zip(view(), padding=bytes(900)), "resnet.pt": PICKLE})
    assert release(project, "model").left_out == ["features.pt"]


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "run/best.pt"])
def test_a_broken_link_to_a_part_of_the_model_is_an_error(project, name):
    write(project, {"run/epoch1.pt": PICKLE})
    (project.root / name).symlink_to("gone")
    assert f"{name}: is a dangling symbolic link" in project.run("init", exit=1).stderr


@pytest.mark.parametrize("path", [[], ["run/consolidated.00.pth"]])
def test_ranks_that_cannot_be_joined_are_refused_with_the_way_out(project, path):
    write(project, {"run/consolidated.00.pth": PICKLE, "run/consolidated.01.pth": OTHER_PICKLE})
    assert "join them with the converter" in project.run("init", *path, exit=1).stderr


@pytest.mark.parametrize("name", ["iter_9/mp_rank_0{}/model_optim_rng.pt", "model_rank{}.bin", "last-shard{}.pt"])
def test_the_file_of_one_rank_is_never_taken_for_the_model(project, name):
    write(project, {name.format(0): PICKLE, name.format(1): OTHER_PICKLE})
    assert "is one of several ranks' files" in project.run("init", exit=1).stderr


@pytest.mark.parametrize(
    ("case", "folder"),
    [
        ("dcp_fsdp2", "out/checkpoint-10/pytorch_model_fsdp_0"),
        ("dcp_with_optimizer", "out/checkpoint-10/dcp"),
        ("dtensor_rank_files", "out/checkpoint-10"),
        ("zero3_tied", "out/checkpoint-10"),
    ],
)
def test_rank_files_in_a_trainers_checkpoint_are_joined(project, case, folder):
    write(project, PAPERS)
    trainer_save(project, "out/checkpoint-9", 2)
    trainer_save(project, "out/checkpoint-10")
    ranks.copy_case(project, case, folder)
    release(project, "model")
    assert load_tensors(project.root / "dist/model") == load_tensors(ranks.CASES / case / "expected.safetensors")
    assert released(project) == ["config.json", "tokenizer.json"]
    assert b"checkpoint-10" in project.read("dist/model/tokenizer.json")


@pytest.mark.parametrize("case", ["dcp_missing_rank", "dcp_no_metadata", "zero3_missing_rank"])
def test_an_incomplete_save_is_an_error_though_an_earlier_one_is_whole(project, case):
    trainer_save(project, "checkpoint-9", 2)
    ranks.copy_case(project, case, "checkpoint-10")
    said = project.run("init", exit=1).stderr.lower()
    assert any(word in said for word in json.loads((ranks.CASES / case / "case.json").read_text())["words"])


def test_gathered_weights_win_and_take_none_of_deepspeeds_files_along(project):
    write(project, PAPERS)
    trainer_save(project, "checkpoint-1", 2)
    ranks.copy_case(project, "zero2", "checkpoint-1")
    project.write("checkpoint-1/zero_to_fp32.py", "pass\n")
    release(project, "model")
    assert load_tensors(project.root / "dist/model") == layers(2)
    assert released(project) == ["config.json", "tokenizer.json"]


@pytest.mark.parametrize(
    ("args", "stated", "dtype"),
    [([], "float32", "F32"), (["--dtype", "bfloat16"], "float32", "BF16"), ([], "float16", "F16")],
)
def test_master_weights_get_the_dtype_of_the_flag_or_else_the_config(project, args, stated, dtype):
    write(project, {**PAPERS, "config.json": json.dumps({"model_type": "toy", "dtype": stated})})
    ranks.copy_case(project, "dcp_fsdp2", "step_9")
    release(project, "model", *args)
    assert {tensor.dtype for tensor in load_tensors(project.root / "dist/model").values()} & {"F32", "F16", "BF16"} == {
        dtype
    }


@pytest.mark.parametrize(
    ("best", "args", "count", "doubt"),
    [
        (None, [], 3, None),
        ("/elsewhere/out/checkpoint-500", [], 2, None),
        ("C:\\out\\checkpoint-500\\", [], 2, None),
        ("out/checkpoint-100", [], 3, "the Trainer's best_model_checkpoint, out/checkpoint-100, is gone"),
        ("out/checkpoint-500", ["out/checkpoint-1000"], 3, "out/checkpoint-500, is not what this spec releases"),
    ],
)
def test_it_takes_the_trainers_best_checkpoint_or_else_the_last(project, best, args, count, doubt):
    write(project, PAPERS)
    trainer_save(project, "out/checkpoint-500", 2, best="out/checkpoint-100")
    trainer_save(project, "out/checkpoint-1000", 3, best=best)
    doubts = [text for text in release(project, "model", *args).doubts if "Trainer" in text]
    assert load_tensors(project.root / "dist/model") == layers(count)
    assert [doubt in text for text in doubts] == ([True] if doubt else [])


def test_it_says_that_the_last_checkpoint_has_no_weights(project):
    trainer_save(project, "checkpoint-500", 2)
    trainer_save(project, "checkpoint-1000")
    assert "the Trainer's last checkpoint, checkpoint-1000, holds no weights" in project.run("init").stderr


def test_it_says_that_the_trainers_state_cannot_be_read(project):
    trainer_save(project, "checkpoint-500", 2)
    project.write("checkpoint-500/trainer_state.json", '{"best_model_check')
    assert "checkpoint-500/trainer_state.json cannot be read" in project.run("init").stderr


def test_a_checkpoint_wins_over_what_an_earlier_build_made_of_it(project):
    write(project, {**PAPERS, "run/last.pt": PICKLE, "run/config.json": CONFIG})
    release(project, "model")
    for name in ("release.toml", "release.lock"):
        (project.root / name).unlink()
    shutil.rmtree(project.root / ".releasebuild")
    assert release(project, "model").steps["weights"]["uses"] == "torch-zip-convert"


@pytest.mark.parametrize(
    ("saved", "plain"),
    [
        ("module._orig_mod.a.w module._orig_mod.b.w", "a.w b.w"),
        ("_orig_mod.module.a.w _orig_mod.module.b.w", "a.w b.w"),
        ("a._orig_mod.w b.0._fsdp_wrapped_module._checkpoint_wrapped_module.w", "a.w b.0.w"),
        ("_orig_mod.a.w head.w", "a.w head.w"),
        ("net.module.a.w net.module.b.w", "net.a.w net.b.w"),
        ("conv.module.w my_orig_mod.w", "conv.module.w my_orig_mod.w"),
    ],
)
@pytest.mark.parametrize("file", ["last.pt", "model.safetensors"])
def test_wrappers_are_taken_off_wherever_they_stand(project, file, saved, plain):
    first, second = saved.split()
    pickled, safe = torch_zip({first: view("0"), second: view("1")}), safetensors_file({first: f32(4), second: f32(4)})
    write(project, {**PAPERS, file: pickled if file == "last.pt" else safe})
    release(project, "model")
    assert sorted(load_tensors(project.root / "dist/model")) == plain.split()


def test_lightnings_attribute_is_taken_off_a_transformers_model(project):
    state = {"pytorch-lightning_version": "2.0", "state_dict": {"net.a.w": view("0"), "net.b.w": view("1")}}
    write(project, {**PAPERS, "last.ckpt": torch_zip(state), "config.json": CONFIG})
    release(project, "model")
    assert sorted(load_tensors(project.root / "dist/model")) == ["a.w", "b.w"]


@pytest.mark.parametrize(
    ("weights", "config", "tokenizer"),
    [
        ("run/epoch_3/last.pt", ".", "run"),
        ("checkpoints/last.pt", "export", "tokenizer"),
        ("model/model.safetensors", "model", "my_tokenizer"),
        ("model/model.safetensors", ".", "."),
    ],
)
def test_config_and_tokenizer_are_carried_wherever_they_lie(project, weights, config, tokenizer):
    write(project, {**PAPERS, weights: PICKLE if weights.endswith(".pt") else safetensors_file(layers(1))})
    write(project, {f"{config}/config.json": CONFIG, f"{tokenizer}/vocab.json": "{}", f"{tokenizer}/merges.txt": "a b"})
    write(project, {"app/config.json": '{"port": 80}', "app/vocab.txt": "word", "train.py": "pass\n"})
    assert release(project, "model").left_out == ["app/config.json", "app/vocab.txt", "train.py"]
    assert released(project) == ["config.json", "merges.txt", "vocab.json"]


def test_an_adapter_does_not_take_the_config_of_its_base_model(project):
    write(project, {**PAPERS, "config.json": CONFIG, "lora/adapter_config.json": '{"peft_type": "LORA"}'})
    lora = {f"base_model.model.q.lora_{side}.weight": f32(8, 8, start=1) for side in "AB"}
    project.write("lora/adapter_model.safetensors", safetensors_file(lora))
    assert release(project, "model").left_out == ["config.json"]


def test_every_file_is_released_or_named(project):
    write(project, PAPERS)
    trainer_save(project, "out/checkpoint-1", 1)
    trainer_save(project, "out/checkpoint-2", 2)
    write(project, dict.fromkeys([".env", "train.py", "out/runs/events", *(f"logs/{n}" for n in range(30))], "x"))
    kept = [
        "LICENSE",
        "README.md",
        *(f"out/checkpoint-2/{n}" for n in ("config.json", "model.safetensors", "tokenizer.json")),
    ]
    left_out = [path for path in project.files() if path not in kept]
    said = project.run("init").stdout
    assert [path for path in left_out if path not in said] == [path for path in left_out if path.startswith("logs/")]
    assert "logs/ (30 files)" in said
    (project.root / "release.toml").unlink()
    assert release(project, "model").left_out == left_out


def test_a_pipeline_is_one_model_whatever_the_formats_of_its_parts(project):
    files = {
        **dict.fromkeys(["model_index.json", "unet/config.json", "text_encoder/config.json"], "{}"),
        "unet/diffusion_pytorch_model.safetensors": safetensors_file(layers(1)),
        "text_encoder/pytorch_model.bin": PICKLE,
        "all-in-one.ckpt": PICKLE,
        "LICENSE": "Ours.\n",
    }
    write(project, {f"pipeline/{name}": content for name, content in files.items()})
    assert release(project, "model").left_out == ["pipeline/all-in-one.ckpt"]
    for name in ("text_encoder/model.safetensors", "unet/diffusion_pytorch_model.safetensors"):
        assert name in project.files("dist/model")
        assert f"| {name} |" in project.read("dist/model/README.md").decode().replace("\\", "")


def test_the_card_has_the_facts_and_no_licence_of_its_own(project):
    write(project, {"last.pt": torch_zip({"a": view("0"), "b": view("1")})})
    project.write("eval.json", b'\xef\xbb\xbf{"accuracy": 0.91, "passed": true, "by_set": {"easy": 1}}\r\n')
    release(project, "model", "--dtype", "bf16", "--set", "version=2.1")
    card = project.read("dist/model/README.md").decode()
    facts = [
        "Version 2.1.",
        "| model.safetensors | 8 | BF16 |",
        "| accuracy | 0.91 |\n| by_set / easy | 1 |",
        "sha256sum -c",
    ]
    assert [fact for fact in facts if fact not in card] == []
    assert "licen" not in card.lower()
    project.write("eval.json", '{"accuracy": 0.92}')
    project.build("-j", "1")
    assert b"| accuracy | 0.92 |" in project.read("dist/model/README.md")


def test_a_log_named_like_the_scores_does_not_stop_the_card(project):
    write(project, {"last.pt": PICKLE, "metrics.json": '{"loss": 2}\n{"loss": 1}\n'})
    assert any("takes no scores from metrics.json" in doubt for doubt in release(project, "model").doubts)
    assert b"Scores" not in project.read("dist/model/README.md")
