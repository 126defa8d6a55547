"""Rank files become the tensors that torch or DeepSpeed would join, or an error that says what to do."""

import json
import resource
import shutil
import zipfile

import numpy as np
import pytest

from support.checkpoints import f32, failure, load_tensors, notes, torch_zip, use_step, view
from support.ranks import CASES, copy_case, write_dcp

pytestmark = pytest.mark.usefixtures("one_job")

STEP = "torch-distributed-convert"
WRITTEN = ["README.md", "model.safetensors", "reshard_manifest.json"]


def expected(case):
    return load_tensors(CASES / case / "expected.safetensors")


def plain_ranks(project, *names, equal=False):
    for number, name in enumerate(names):
        project.write(f"src/{name}", torch_zip({"w": view()}, {"0": f32(4, start=0 if equal else number).data}))


def edit_pickle(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            assert old in data or not name.endswith("data.pkl")
            archive.writestr(name, data.replace(old, new) if name.endswith("data.pkl") else data)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/case.json")))
def test_case(project, name):
    case = json.loads((CASES / name / "case.json").read_text())
    copy_case(project, name)
    use_step(project, STEP)
    if case["verdict"] == "refuse":
        assert any(word in failure(project) for word in case["words"])
        return
    if case["verdict"] == "choose":
        assert f'select = "{case["select"]}"' in failure(project)
        use_step(project, STEP, select=case["select"])
    assert project.build().warnings == []
    assert load_tensors(project.root / "out") == expected(name)
    assert project.files("out") == WRITTEN


def test_the_manifest_has_every_rank_file_and_a_change_in_one_reruns_the_step(project):
    copy_case(project, "dcp_fsdp2")
    use_step(project, STEP, max_shard_size=900)
    assert "src: 9 tensors" in notes(project.build())
    manifest = json.loads(project.read("out/reshard_manifest.json"))
    assert list(manifest["source_file_sha256"]) == project.files("src")
    assert manifest["read_back"]
    assert len(manifest["output_shards"]) > 1
    assert load_tensors(project.root / "out") == expected("dcp_fsdp2")
    assert project.build().ran == []
    project.write("src/.metadata", b"")
    assert ".metadata" in failure(project)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [["run"], ["run/checkpoint-20"], ["run/checkpoint-20", "LICENSE"]])
@pytest.mark.parametrize(("case", "folder"), [("zero2", ""), ("dcp_fsdp2", "pytorch_model_fsdp_0")])
def test_a_trainers_checkpoint_gives_its_config_and_none_of_its_state(project, inputs, case, folder):
    for step in (10, 20):
        copy_case(project, case, f"run/checkpoint-{step}/{folder}")
        for name in ("config.json", "tokenizer.json", "trainer_state.json", "rng_state_0.pth", "scheduler.pt"):
            project.write(f"run/checkpoint-{step}/{name}", json.dumps({"step": step}))
        if folder:
            copy_case(project, "dcp_with_optimizer", f"run/checkpoint-{step}/optimizer_0")
        else:
            project.write(f"run/checkpoint-{step}/zero_to_fp32.py", "")
    project.write("LICENSE", "")
    if inputs == ["run"]:
        use_step(project, STEP, inputs)
        assert "pick one with source" in failure(project)
    use_step(project, STEP, inputs, **({"source": ["checkpoint-20"]} if inputs == ["run"] else {}))
    project.build()
    assert project.files("out") == sorted([*WRITTEN, "config.json", "tokenizer.json", *inputs[1:]])
    assert json.loads(project.read("out/config.json")) == {"step": 20}
    assert load_tensors(project.root / "out") == expected(case)


def test_the_rank_files_of_an_optimizer_stay_behind(project):
    copy_case(project, "dtensor_rank_files")
    plain_ranks(project, *(f"{kind}_world_size_2_rank_{rank}.pt" for kind in ("optim", "extra_state") for rank in "01"))
    project.write("src/huggingface/config.json", "{}")
    use_step(project, STEP)
    assert "optim_world_size_2_rank_1.pt" in notes(project.build())
    assert project.files("out") == sorted([*WRITTEN, "config.json"])


def test_latest_picks_among_deepspeeds_saves(project):
    copy_case(project, "zero2")
    shutil.copytree(CASES / "zero3_tied/checkpoint/global_step1", project.root / "src/best")
    use_step(project, STEP)
    for text, case in [("global_step1", "zero2"), ("\ufeffbest\r\n", "zero3_tied")]:
        project.write("src/latest", text)
        project.build()
        assert load_tensors(project.root / "out") == expected(case)
        assert project.files("out") == WRITTEN
    project.write("src/latest", "global_step2")
    assert "src/latest: names the folder 'global_step2'" in failure(project)


def test_tied_parameters_can_be_written_once(project):
    copy_case(project, "zero3_tied")
    use_step(project, STEP, tied="drop")
    project.build()
    assert expected("zero3_tied").keys() - load_tensors(project.root / "out").keys() == {"head.weight"}


def test_moments_are_never_converted(project):
    copy_case(project, "dcp_with_optimizer")
    use_step(project, STEP, select="", strip_prefix=["model."])
    project.build()
    assert load_tensors(project.root / "out") == expected("dcp_with_optimizer")
    use_step(project, STEP, select="optimizer")
    assert "only an optimizer's state" in failure(project)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("dcp_tensor_parallel", "__3_0.distcp"),
        ("dtensor_rank_files", "model_world_size_2_rank_0.pt"),
        ("dtensor_rank_files", "model_world_size_2_rank_1.pt"),
        ("sharded_tensor_rank_files", "rank1.pt"),
        ("sharded_tensor_rank_files", "rank3.pt"),
        ("zero2", "global_step1/bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt"),
        ("zero2", "global_step1/mp_rank_00_model_states.pt"),
        ("zero3_subgroups", "global_step1/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"),
        ("zero3_subgroups", "global_step1/zero_pp_rank_2_mp_rank_00_model_states.pt"),
    ],
)
def test_a_short_or_missing_rank_file_is_named(project, case, name):
    path = copy_case(project, case) / name
    use_step(project, STEP)
    path.write_bytes(path.read_bytes()[:-30])
    assert f"src/{name}: is truncated" in failure(project)
    path.unlink()
    assert path.name in failure(project)


def test_a_changed_value_fails_its_crc(project):
    write_dcp(project.root / "src", {"w": np.full((4, 4), 7, "f4")}, (2, 2))
    project.write("src/__2_0.distcp", project.read("src/__2_0.distcp").replace(np.float32(7).tobytes(), bytes(4), 1))
    use_step(project, STEP)
    assert "src/__2_0.distcp: is corrupt" in failure(project)


def test_a_rank_left_over_from_a_larger_save_is_named(project):
    folder = copy_case(project, "zero2") / "global_step1"
    name = "bf16_zero_pp_rank_2_mp_rank_00_optim_states.pt"
    shutil.copy(CASES / "zero2_round_robin/checkpoint/global_step1" / name, folder)
    use_step(project, STEP)
    assert f"{name}: is one file too many" in failure(project)


def test_one_rank_saved_twice_is_not_taken_for_two(project):
    folder = copy_case(project, "dtensor_rank_files")
    shutil.copy(folder / "model_world_size_2_rank_0.pt", folder / "model_world_size_2_rank_1.pt")
    use_step(project, STEP)
    assert "does not fit a mesh" in failure(project)


def test_ranks_with_different_tensors_are_pipeline_stages(project):
    edit_pickle(copy_case(project, "dtensor_rank_files") / "model_world_size_2_rank_1.pt", b"up.bias", b"UP.bias")
    use_step(project, STEP)
    assert "pipeline or expert parallelism" in failure(project)


@pytest.mark.parametrize(
    ("extra", "kind"),
    [
        ("mp_rank_01_model_states.pt", "tensor"),
        ("layer_02-model_states.pt", "pipeline"),
        ("layer_0_expert_1_mp_rank_00_model_states.pt", "expert"),
        (None, "tensor"),
    ],
)
def test_deepspeed_with_model_parallelism_is_refused(project, extra, kind):
    main = copy_case(project, "zero2") / "global_step1/mp_rank_00_model_states.pt"
    if extra:
        shutil.copy(main, main.with_name(extra))
    else:  # the other half was not copied
        data = zipfile.ZipFile(main).read("mp_rank_00_model_states/data.pkl")
        degree = data[data.index(b"tp_degree") :].partition(b"K\x01")[0]
        edit_pickle(main, degree + b"K\x01", degree + b"K\x02")
    use_step(project, STEP)
    assert f"saved with {kind} parallelism" in failure(project)


@pytest.mark.parametrize(
    "names",
    [
        ["consolidated.00.pth", "consolidated.01.pth"],
        ["consolidated.01.pth", "params.json"],
        ["iter_0000100/mp_rank_00/model_optim_rng.pt", "iter_0000100/mp_rank_01/model_optim_rng.pt", "config.json"],
        ["mp_rank_00_000/model_optim_rng.pt", "mp_rank_00_001/model_optim_rng.pt"],
        ["rank0.safetensors", "rank1.safetensors"],
        ["model0-mp2.safetensors", "model1-mp2.safetensors"],
        ["model_tp0.pt", "model_tp1.pt"],
        ["rank_0/model.pt", "rank_1/model.pt"],
    ],
)
def test_plain_ranks_are_refused_with_the_way_out(project, names):
    plain_ranks(project, *names)
    use_step(project, STEP)
    assert "converter of the code that trained them" in failure(project)


def test_equal_replicas_are_one_model(project):
    plain_ranks(project, "model_rank0.pt", "model_rank1.pt", equal=True)
    use_step(project, STEP)
    project.build()
    assert load_tensors(project.root / "out") == {"w": f32(4)}


@pytest.mark.parametrize("names", [["consolidated.00.pth"], ["lora_rank8.pt", "lora_rank16.pt"], ["ep0.pt", "ep1.pt"]])
def test_files_that_are_no_ranks(project, names):
    plain_ranks(project, *names)
    use_step(project, STEP)
    assert "needs torch-zip-convert" in failure(project)


@pytest.mark.slow
def test_a_thousand_ranks_with_few_open_files(project):
    values = np.arange(64 * 96, dtype="f4").reshape(64, 96)
    write_dcp(project.root / "src", {"w": values}, (32, 32))
    use_step(project, STEP)
    build = project.spawn("-q", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    assert build.communicate(timeout=120) == ("", "")
    assert load_tensors(project.root / "out") == {"w": ("F32", [64, 96], values.tobytes())}
