import pytest

from releasebuild.cli.commands.inspect.checkpoint import describe
from releasebuild.formats.errors import FormatError
from support.checkpoints import CASES, f32, layers, safetensors_file, torch_zip, view, write_sharded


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
