"""model-check compares a model folder's files with each other."""

import json
import random
import re

import pytest

from releasebuild.checks.model.reading import finite_scan
from support.checkpoints import Stored, f32, notes, use_step, write_sharded
from support.model_folders import (
    CONFIG,
    FAILS,
    LORA,
    SOUND,
    WARNS,
    adapter,
    code,
    model,
    pipeline,
    settings,
    tokenizer,
    without,
    write,
)
from support.seed import SEED

pytestmark = pytest.mark.usefixtures("one_job")


def names(messages):
    return {re.search(r"\[([a-z-]+)\]$", message)[1] for message in messages}


@pytest.mark.slow
@pytest.mark.parametrize("case", SOUND)
def test_a_sound_folder_passes(project, case):
    write(project, SOUND[case])
    assert project.build("--strict").warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("case", FAILS)
def test_what_is_certainly_broken_fails(project, case):
    files, name = FAILS[case]
    write(project, files)
    assert names(project.build(exit=1).errors) == {name}


@pytest.mark.slow
@pytest.mark.parametrize("case", WARNS)
def test_what_is_probably_wrong_warns(project, case):
    files, name = WARNS[case]
    write(project, files)
    assert names(project.build().warnings) == {name}


def test_ignore_accepts_only_the_findings_that_it_names(project):
    write(project, model(without("lm_head"), vocab_size=7, dtype="float16"), ignore=["missing-head", "wrong-dtype"])
    run = project.build(exit=1)
    assert (names(run.errors), run.warnings) == ({"shape-mismatch"}, [])
    use_step(project, "model-check", ignore=["missing-heads"])
    project.build(exit=2)


@pytest.mark.parametrize("case", ["unknown architecture", "own code", "adapter"])
def test_it_says_what_it_did_not_check(project, case):
    write(project, SOUND[case])
    assert "safetensors: not checked: " in notes(project.build())


def test_an_index_must_be_one_that_loaders_parse(project):
    write(project, {"config.json": CONFIG})
    weight_map = write_sharded(project, "src", [without("lm_head"), {"lm_head.weight": f32(6, 4)}])
    [error] = project.build(exit=1).errors
    assert error.endswith("index.json: has no metadata, which loaders require [unreadable-config]")
    index = json.dumps({"metadata": {}, "weight_map": weight_map})
    project.write("src/model.safetensors.index.json", index.encode("utf-8-sig"))
    assert "byte order mark" in project.build(exit=1).errors[0]
    project.write("src/model.safetensors.index.json", index)
    project.build("--strict")


@pytest.mark.parametrize("position", [0, 100, 199])
def test_a_tensor_that_spans_batches_is_zero_only_if_all_of_it_is(project, monkeypatch, position):
    monkeypatch.setattr(finite_scan, "BATCH_SIZE", 256)
    values = bytearray(800)
    values[4 * position] = 0x80
    write(project, adapter(LORA | {"base_model.model.q.lora_B.weight": Stored("F32", [100, 2], bytes(values))}))
    assert project.build("-j", "1").warnings == []


@pytest.mark.slow
def test_no_value_in_a_config_causes_a_traceback(project):
    chance = random.Random(SEED)
    odd = [None, True, -1, 0, 1.5, "", "/", "..", "a.b", "\0", "\ud800", [], [None], ["a", "B"], {}, {"a": []}, [[]]]
    files = code(net="") | pipeline() | adapter() | tokenizer(3) | settings("X", auto_map=0, added_tokens_decoder=0)
    files["config.json"] |= {"auto_map": {}, "transformers_weights": None, "text_config": {}, "vision_tower": ""}
    for _ in range(40):
        changed = {
            name: {key: chance.choice(odd) if chance.random() < 0.25 else value for key, value in content.items()}
            for name, content in files.items()
            if name.endswith(".json")
        }
        write(project, files | changed | {"modules.json": [{"path": chance.choice(odd)}, chance.choice(odd)]})
        assert "traceback" not in project.build(exit=None).stdout.lower()
