"""The options that rename, drop and cast tensors."""

import json

import numpy as np
import pytest

from releasebuild.checkpoints.config import with_dtype
from releasebuild.formats.weights.tensors import casting
from support.checkpoints import Stored, f32, failure, load_tensors, safetensors_file, torch_zip, use_step, view

pytestmark = pytest.mark.usefixtures("one_job")


def reshard(project, tensors=None, **options):
    if tensors:
        project.write("src/model.safetensors", safetensors_file(tensors))
    use_step(project, "safetensors-reshard", **options)
    return project


def manifest(project):
    return json.loads(project.read("out/reshard_manifest.json"))


def stored(dtype, numpy, *values):
    return Stored(dtype, [len(values)], np.array(values, numpy).tobytes())


NAMED = {"module.h.0._orig_mod.w": f32(2), "module.head": f32(3), "module.loss.w": f32(1)}


def test_names_are_stripped_then_renamed_in_order_and_that_is_recorded(project):
    rename = [[r"_orig_mod\.", ""], [r"^h\.(\d+)\.w", r"layers.\1.weight"]]
    reshard(project, NAMED, strip_prefix=["module."], rename=rename, drop=["loss.*"]).build("--strict")
    assert load_tensors(project.root / "out") == {"layers.0.weight": f32(2), "head": f32(3)}
    assert manifest(project)["dropped"] == ["module.loss.w"]
    assert manifest(project)["renamed"] == [
        {"name": "head", "was": "module.head"},
        {"name": "layers.0.weight", "was": "module.h.0._orig_mod.w"},
    ]
    assert b"2 tensors renamed" in project.read("out/README.md")


def test_strip_prefix_alone_leaves_a_converted_manifest_as_it_was(project):
    project.write("src/last.pt", torch_zip({"module.w": view()}))
    use_step(project, "torch-zip-convert", strip_prefix=["module."])
    project.build()
    assert list(manifest(project))[-2:] == ["dropped", "tied"]
    assert b"renamed" not in project.read("out/README.md")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rename": [[r"tail\.", ""]]}, r"rename has 'tail\.', which matches no tensor"),
        ({"rename": [["head", "loss.w"]]}, "rename makes 'module.head' and 'module.loss.w' collide"),
        ({"rename": [[".*head", ""]]}, "rename turns 'module.head' into ''"),
        ({"rename": [[".*head", "__metadata__"]]}, "safetensors cannot hold"),
        ({"dtype": "bf16", "keep_dtype": ["norm*"]}, "keep_dtype has 'norm*', which matches no tensor"),
        ({"drop": ["*"]}, "empty after drop"),
    ],
)
def test_an_option_that_misses_is_an_error(project, options, cause):
    assert cause in failure(reshard(project, NAMED, **options))


@pytest.mark.parametrize("option", [{"rename": [["(", ""]]}, {"rename": [["a", r"\1"]]}, {"dtype": "int8"}])
def test_a_bad_option_is_a_bad_spec(project, option):
    [error] = reshard(project, **option).build(exit=2).errors
    assert next(iter(option)) in error


def test_wide_floats_are_cast_and_config_manifest_and_card_say_so(project):
    uncast = {"ids": stored("I64", "i8", 7), "fp8": Stored("F8_E4M3", [1], b"8"), "norm.w": stored("F32", "f4", 0.1)}
    floats = {
        "w": stored("F32", "f4", 1, 1 + 2**-8, -np.inf),
        "d": stored("F64", "f8", -2),
        "h": stored("F16", "f2", 3),
    }
    config = '{\r\n\t"torch_dtype" : "float32", "eps": 1e-05, "name": "caf\\u00e9 é"\r\n}'
    project.write("src/config.json", config.encode())
    reshard(project, uncast | floats, dtype="torch.bfloat16", keep_dtype=["norm.*"]).build("--strict")

    bits = {"w": (0x3F80, 0x3F80, 0xFF80), "d": (0xC000,), "h": (0x4040,)}
    assert load_tensors(project.root / "out") == uncast | {name: stored("BF16", "u2", *bits[name]) for name in bits}
    assert project.read("out/config.json").decode() == config.replace("float32", "bfloat16")
    assert manifest(project)["cast"] == [{"name": name, "from": floats[name].dtype, "to": "BF16"} for name in "dhw"]
    assert b"1 tensor cast from F32 to BF16" in project.read("out/README.md")


def test_a_variant_follows_the_cast(project):
    project.write("src/model.fp16.safetensors", safetensors_file({"w": stored("F16", "f2", 1)}))
    reshard(project, dtype="BF16").build()
    assert "model.bf16.safetensors" in project.files("out")


@pytest.mark.parametrize(
    ("tensor", "dtype"),
    [
        (stored("F32", "f4", np.inf, 65520), "fp16"),
        (stored("F32", "f4", -3.4e38), "bf16"),
        (stored("F64", "f8", 1e39), "fp32"),
    ],
)
def test_a_value_that_would_become_infinite_is_an_error(project, tensor, dtype):
    message = failure(reshard(project, {"a": f32(2), "large": tensor}, dtype=dtype))
    assert "tensor 'large' holds" in message
    assert "keep_dtype" in message
    assert project.files("out") == []


def test_read_back_casts_the_source_again(project, monkeypatch):
    results = iter([b"\1\0", b"\2\0"])
    monkeypatch.setattr(casting, "cast", lambda *_: next(results))
    assert "'w' reads back differently" in failure(reshard(project, {"w": f32(1)}, dtype="bf16"))


def test_a_config_that_cannot_take_the_dtype_fails_and_a_quantised_one_warns(project):
    project.write("src/config.json", '{"dtype": ')
    assert "config.json: is not JSON" in failure(reshard(project, {"scale": f32(1)}, dtype="bf16"))
    project.write("src/config.json", '{"quantization_config": {"quant_method": "fp8"}}')
    [warning] = project.build().warnings
    assert "quantised" in warning


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('\ufeff{"dtype":null,"torch_dtype":"float32"}', '\ufeff{"dtype":"X","torch_dtype":"X"}'),
        ('{\n  "model_type": "a"\n}\n', '{\n  "dtype": "X",\n  "model_type": "a"\n}\n'),
        (
            '{"text_config": {"dtype": "a", "n": [{}]}, "decoder": {"model_type": "b", "dtype": "b"}, "dtype": "c"}',
            '{"text_config": {"dtype": "X", "n": [{}]}, "decoder": {"model_type": "b", "dtype": "X"}, "dtype": "X"}',
        ),
        ('{"_class_name": "UNet2DModel"}', None),
        ('{"quantization_config": {"dtype": "int4"}, "label2id": {"dtype": "a"}, "a": "\\"dtype\\": \\"b\\""}', None),
    ],
)
def test_only_the_dtype_of_a_config_changes(before, after):
    assert with_dtype(before, "X") == (after or before)
