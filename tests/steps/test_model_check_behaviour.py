"""model-check finds models that load, but would not behave like the trained one."""

import json
import random
import re

import gguf
import numpy as np
import pytest

from releasebuild.checks.model.reading import finite_scan
from releasebuild.checks.model.reading.tensor_table import fold, unfold
from releasebuild.formats.weights.gguf import BLOCK_TYPES
from support.checkpoints import Stored, failure, notes
from support.model_behaviour import FAILS, SOUND, WARNS, base, chat
from support.model_folders import LLAMA, model, write
from support.seed import SEED

pytestmark = pytest.mark.usefixtures("one_job")


def names(messages):
    return {re.search(r"\[([a-z-]+)\]$", message)[1] for message in messages}


@pytest.mark.slow
@pytest.mark.parametrize("case", SOUND)
def test_a_sound_folder_passes(project, case):
    write(project, SOUND[case], "0.3")
    assert project.build("--strict").warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("case", FAILS)
def test_what_is_certainly_broken_fails_under_any_ruleset(project, case):
    files, name = FAILS[case]
    write(project, files)
    assert names(project.build(exit=1).errors) == {name}


@pytest.mark.slow
@pytest.mark.parametrize("case", WARNS)
def test_what_is_probably_wrong_warns(project, case):
    files, name = WARNS[case]
    write(project, files, "0.3")
    assert names(project.build().warnings) == {name}


@pytest.mark.slow
@pytest.mark.parametrize("case", {name: case for case, (_, name) in WARNS.items()}.values())
def test_under_the_older_ruleset_a_warning_is_a_note(project, case):
    files, name = WARNS[case]
    write(project, files)
    assert f"[{name}]" in notes(project.build("--strict"))


def test_one_value_in_the_middle_of_a_large_tensor_is_a_difference(project):
    values = np.ones(600_000, "<f4")
    before = Stored("F32", [600_000], values.tobytes())
    values[400_000] = 2
    after = Stored("F32", [600_000], values.tobytes())
    files = {"1/a.safetensors": {"w": before}, "2/a.safetensors": {"w": after}, "base/a.safetensors": {"w": before}}
    write(project, files, "0.3")
    [warning] = project.build().warnings
    assert warning.startswith("src/1/a.safetensors: is identical to the base model")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"README.md": "#"}, "base_model has neither a config nor a safetensors checkpoint"),
        ({"model.safetensors": "cut"}, "base/model.safetensors: is truncated"),
        (model() | {"config.json": "{"}, "base/config.json: is not JSON"),
    ],
)
def test_a_base_that_cannot_be_read_is_a_failure(project, files, expected):
    write(project, model() | base(files))
    assert expected in failure(project)


SCALED = [(number, at) for number, block in BLOCK_TYPES.items() for at in block.scales if block.name != "Q1_0"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_gguf_scale_that_is_not_finite_is_found_in_every_type(project, monkeypatch):
    monkeypatch.setattr(finite_scan, "BATCH_SIZE", 256)
    broken, sound = {}, {}
    for number, at in SCALED:
        block, kind = BLOCK_TYPES[number], gguf.GGMLQuantizationType(number)
        data = np.full((20, block.size), 0x3F, "u1")
        sound[f"{block.name}.{at}"] = (data.copy(), kind)
        data[17, at : at + 2] = 0xFF
        broken[f"{block.name}.{at}"] = (data, kind)
        assert not np.isfinite(gguf.dequantize(data, kind)).all()
    files = {f"{name}.gguf": {"tensors": {name: tensor}} for name, tensor in broken.items()}
    write(project, files | {"sound.gguf": {"tensors": sound}})
    expected = [f"src/{name}.gguf: has values that are not finite: NaN in {name}" for name in broken]
    assert sorted(project.build(exit=1).errors) == sorted(expected)


def test_the_options_apply_to_gguf(project):
    files = {"a.gguf": {"tensors": {"mask": np.full(4, -np.inf, "f2")}}}
    write(project, files, require_tensors=["output.weight"])
    assert all(text in failure(project) for text in ("infinity in mask", "'output.weight' is missing"))
    write(project, files, require_tensors=["mask"], allow_nonfinite=["mask"], dtypes=["BF16"])
    project.build("--strict")


def test_a_gguf_file_that_cannot_be_read_is_not_passed_in_silence(project):
    write(project, {"a.gguf": b"GGUF\x01" + bytes(40)})
    assert "is GGUF version 1" in failure(project)
    write(project, model())
    assert "a.gguf: not checked: it is GGUF version 1" in notes(project.build())


@pytest.mark.slow
def test_no_value_in_a_config_causes_a_traceback(project):
    chance = random.Random(SEED)
    odd = [None, True, -1, 9, 1.5, float("nan"), "", "(", "\ud800", [], [None], [[]], {}, {"content": []}, {"1": 2}]
    files = chat(None, text_config={}, quantization_config={}, vision_config={}, rope_parameters={}, pad_token_id=0)
    files["tokenizer_config.json"] |= dict.fromkeys(["added_tokens_decoder", "extra_special_tokens"], 0)
    files |= SOUND["targets"] | base(files)
    for _ in range(40):
        changed = {
            name: {key: chance.choice(odd) if chance.random() < 0.25 else value for key, value in content.items()}
            for name, content in files.items()
            if name.endswith(".json")
        }
        write(project, files | changed | {"base/chat_template.jinja": "x"}, "0.3")
        assert "traceback" not in project.build(exit=None).stdout.lower()


@pytest.mark.slow
def test_a_folded_table_unfolds_to_itself():
    chance = random.Random(SEED)
    parts = ["0", "1", "2", "3", "10", "007", "1234567890123", ".", ".", "h", "{", "}", "{}", "٣"]
    for _ in range(200):
        table = {"".join(chance.choices(parts, k=chance.choice([2, 3, 30]))): chance.randrange(2) for _ in range(60)}
        assert unfold(json.loads(json.dumps(fold(table)))) == table


def test_a_plugin_gets_tensors_and_configs(project):
    plugin = """
import releasebuild as rb

class Narrow(rb.Rule):
    name = "narrow"
    gate = "model-check"

    def check(self, release):
        for each in release.checkpoints:
            tensor = each.tensors["lm_head.weight"]
            width = each.config["hidden_size"]
            found = len(release.files), tensor.dtype, tensor.shape, width, list(each.folder.configs)
            yield rb.Finding(str(found), file=each.file)

@rb.hookimpl
def releasebuild_rules():
    return [Narrow]
"""
    project.write("narrow.py", plugin)
    write(project, model(LLAMA), rules=["narrow"])
    project.write("release.toml", b'plugins = ["narrow.py"]\n' + project.read("release.toml"))
    assert project.build(exit=1).errors == ["src/model.safetensors: (2, 'F32', (6, 4), 4, ['config.json']) [narrow]"]
