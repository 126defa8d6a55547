import pytest

from releasebuild.cli.commands.inspect.checkpoint import describe
from releasebuild.formats.errors import FormatError
from support import ranks
from support.checkpoints import CASES, f32, layers, load_tensors, safetensors_file, torch_zip, view, write_sharded


def test_shows_the_keys_to_select(project):
    path = project.write(
        "last.pt", torch_zip({"epoch": 3, "ema": {"module": {"w": view()}}, "model": {"w": view("1")}})
    )
    answer = describe(str(path))
    assert answer.lines == [
        "torch-zip: 2 tensors, 32 B, F32",
        "  epoch     (int)",
        "  ema       1 tensor, 16 B, F32",
        "    module  1 tensor, 16 B, F32",
        "      w     F32 [4], 16 B",
        "  model     1 tensor, 16 B, F32",
        "    w       F32 [4], 16 B",
        "",
        "to convert one mapping with torch-zip-convert:",
        '  select = "ema.module"',
        '  select = "model"',
    ]
    assert answer.fields["candidates"][0] == {
        "select": "ema.module",
        "keys": ["ema", "module"],
        "tensors": 1,
        "bytes": 16,
    }


def test_a_long_list_is_cut_short_but_not_in_json(project):
    answer = describe(str(project.write("model.safetensors", safetensors_file(layers(50)))))
    assert answer.lines[-1].split() == ["...", "38", "more"]
    assert len(answer.fields["tree"]["keys"]) == 50


def test_an_index_stands_for_its_shards(project):
    write_sharded(project, "m", [{"a": f32(2)}, {"b": f32(3)}])
    index = str(project.root / "m/model.safetensors.index.json")
    assert describe(index).lines[0] == "safetensors: 2 tensors, 20 B, F32"
    project.write("m/model-00002-of-00002.safetensors", "")
    with pytest.raises(FormatError, match=r"00002-of-00002\.safetensors: is empty"):
        describe(index)


def test_tensor_data_is_not_read():
    assert describe(str(CASES / "flipped_bit/model.pt")).fields["tensors"] == 4


@pytest.mark.parametrize(
    ("case", "text"), [("sparse", "sparse"), ("whole_module", "Sequential"), ("bare_tensor", "F32")]
)
def test_what_cannot_be_converted_is_still_described(case, text):
    assert text in "\n".join(describe(str(CASES / case / "model.pt")).lines)


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("dcp_tensor_parallel", "torch-distributed"),
        ("zero3_tied", "deepspeed-zero"),
        ("dtensor_rank_files", "torch-rank-files"),
    ],
)
def test_a_distributed_checkpoint_shows_its_whole_tensors(project, case, kind):
    ranks.copy_case(project, case, "run/checkpoint-5")
    expected = load_tensors(ranks.CASES / case / "expected.safetensors")
    for folder in ("run", "run/checkpoint-5"):
        fields = project.run("inspect", "--json", folder).json
        assert fields["format"] == kind
        shapes = {name: tensor["shape"] for name, tensor in fields["tree"]["keys"].items()}
        assert shapes == {name: tensor.shape for name, tensor in expected.items()}


def test_the_metadata_stands_for_its_folder(project):
    ranks.copy_case(project, "dcp_with_optimizer")
    lines = project.run("inspect", "src/.metadata").stdout.splitlines()
    assert lines[-2:] == ["to convert one mapping with torch-distributed-convert:", '  select = "model"']


def test_a_folder_shows_each_checkpoint_and_what_is_broken(project):
    write_sharded(project, "m/unet", [{"a": f32(2)}, {"b": f32(3)}])
    project.write("m/vae/pytorch_model.bin", torch_zip({"w": view()}))
    assert project.run("inspect", "m/unet").stdout.startswith("safetensors: 2 tensors")
    ranks.copy_case(project, "dcp_missing_rank", "m/text")
    run = project.run("inspect", "--json", "m", exit=1)
    assert {name: fields["tensors"] for name, fields in run.json["checkpoints"].items()} == {
        "m/unet/model.safetensors.index.json": 2,
        "m/vae/pytorch_model.bin": 1,
    }
    assert "__1_0.distcp" in run.errors[0]
    project.write("empty/notes.txt", "")
    assert "empty: holds no checkpoint" in project.run("inspect", "empty", exit=1).stderr
