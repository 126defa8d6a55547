"""Under which names the weights steps write, and where the other files go."""

import json

import pytest
from safetensors import safe_open

from support.checkpoints import f32, failure, layers, notes, safetensors_file, torch_zip, use_step, view, write_sharded
from support.ranks import copy_case

pytestmark = pytest.mark.usefixtures("one_job")

SMALL = safetensors_file(layers(2))


def reshard(project, *names, **options):
    for name in names:
        project.write(name, SMALL if name.endswith(".safetensors") else "{}")
    use_step(project, "safetensors-reshard", **{"card": False, **options})
    return project


def released(project):
    return sorted(name for name in project.files("out") if "reshard_manifest" not in name)


@pytest.mark.parametrize("stem", ["adapter_model", "pytorch_lora_weights", "learned_embeds", "open_clip_model"])
def test_a_file_that_is_found_by_name_keeps_it_whole_and_without_variant(project, stem):
    run = reshard(project, f"src/{stem}.safetensors", variant="fp16").build()
    assert released(project) == [f"{stem}.safetensors"]
    assert "no variant" in notes(run)
    assert "must stay one file" in failure(reshard(project, max_shard_size=600))


@pytest.mark.parametrize(
    ("source", "written"),
    [("open_clip_pytorch_model.bin", "open_clip_model"), ("consolidated.pth", "consolidated"), ("best.pt", "model")],
)
def test_a_converted_file_gets_its_loaders_name_and_a_change_is_told(project, source, written):
    project.write(f"src/{source}", torch_zip({"w": view()}))
    use_step(project, "torch-zip-convert", card=False)
    run = project.build()
    assert released(project) == [f"{written}.safetensors"]
    assert (f"becomes {written}" in notes(run)) == (written != "consolidated")


def test_the_manifest_takes_the_name_that_it_is_given(project):
    project.write("src/head.safetensors", safetensors_file(layers(1)))
    use_step(project, "safetensors-reshard", prefix="head", manifest="head.json", card=False)
    project.build()
    assert project.files("out") == ["head.json", "head.safetensors"]
    use_step(project, "safetensors-reshard", manifest="../head.json")
    assert "must be the name of a .json file" in project.build(exit=2).errors[0]


def test_one_folder_holds_the_weights_of_several_loaders(project):
    reshard(project, "src/consolidated.safetensors", "src/model.safetensors").build()
    assert released(project) == ["consolidated.safetensors", "model.safetensors"]
    for manifest, stem in (("reshard_manifest.json", "model"), ("reshard_manifest.consolidated.json", "consolidated")):
        assert json.loads(project.read(f"out/{manifest}"))["spec"]["prefix"] == stem
    (project.root / "src/model.safetensors").rename(project.root / "src/embeds-500.safetensors")
    assert "pick one with source" in failure(project)


def test_the_name_in_the_config_is_kept(project):
    project.write("src/config.json", '{"transformers_weights": "tuned.v2.safetensors"}')
    reshard(project, "src/tuned.v2.safetensors", "src/model.safetensors").build()
    assert released(project) == ["config.json", "model.safetensors", "tuned.v2.safetensors"]
    assert "transformers looks for tuned.v2.safetensors" in failure(reshard(project, max_shard_size=600))
    assert "transformers_weights" in failure(reshard(project, prefix="net", source="tuned*"))

    project.write("src/config.json", '{"transformers_weights": "t.safetensors.index.json"}')
    reshard(project, source="tuned*").build()
    assert released(project) == ["config.json", "t-00001-of-00001.safetensors", "t.safetensors.index.json"]


def test_code_and_documents_are_no_training_state(project):
    carried = ["model.safetensors", "optimizer.md", "optimizer.yaml", "scheduler.py"]
    state = ["scheduler.pt", "optimizer.safetensors", "checkpoint-5/scheduler.py"]
    reshard(project, *(f"src/{name}" for name in carried + state)).build()
    assert released(project) == carried


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("m/model.safetensors m/config.json LICENSE", "LICENSE config.json model.safetensors"),
        ("checkpoint-5/model.safetensors checkpoint-5/optimizer.pt LICENSE", "LICENSE model.safetensors"),
        ("m/a/b/model.safetensors config.json", "config.json model.safetensors"),
        ("m/a/model.safetensors m/log config.json", "a/config.json a/model.safetensors log"),
        ("m/vae/model.safetensors m/model_index.json LICENSE", "LICENSE model_index.json vae/model.safetensors"),
        ("m/a/model.safetensors m/b/model.safetensors LICENSE", "LICENSE a/model.safetensors b/model.safetensors"),
        ("vae/model.safetensors model_index.json", None),
        ("2_Dense/model.safetensors modules.json", None),
        ("m/model.safetensors m/readme.md README.md", None),
        ("m/model.safetensors m/docs/a docs", None),
        ("m/model.safetensors tokenizer/vocab.json LICENSE", None),
        ("model.safetensors onnx/model.onnx", None),
        ("model.safetensors head/model.safetensors", None),
    ],
)
def test_loose_files_land_beside_the_weights_unless_the_folder_matters(project, inputs, expected):
    entries = sorted({name.partition("/")[0] for name in inputs.split()})
    reshard(project, *inputs.split(), inputs=entries).build()
    assert released(project) == sorted((expected or inputs).split())


def test_metadata_about_one_shard_is_no_conflict(project):
    write_sharded(project, "src", [{"a": f32(2)}, {"b": f32(3)}])
    for number, tensors in enumerate([{"a": f32(2)}, {"b": f32(3)}], 1):
        metadata = {"DCP_SHARDING_INFO": json.dumps(list(tensors)), "sha256": str(number), "DCP_VERSION": "1.0"}
        project.write(f"src/model-0000{number}-of-00002.safetensors", safetensors_file(tensors, metadata))
    reshard(project).build()
    assert safe_open(project.root / "out/model.safetensors", "np").metadata() == {"DCP_VERSION": "1.0", "format": "pt"}


def test_torch_zip_convert_sends_rank_files_on(project):
    copy_case(project, "dtensor_rank_files")
    use_step(project, "torch-zip-convert")
    assert "torch-distributed-convert" in failure(project)


@pytest.mark.parametrize("options", [{}, {"source": "consolidated.00.pth"}])
def test_half_of_a_tensor_parallel_model_is_never_converted(project, options):
    for rank in range(2):
        project.write(f"src/consolidated.0{rank}.pth", torch_zip({"w": view(str(rank))}))
    use_step(project, "torch-zip-convert", **options)
    assert "knowing its architecture" in failure(project)
