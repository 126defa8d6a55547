"""The real libraries confirm what the readers and the rules of model-check say."""

import json
import shutil
import subprocess
import warnings

import numpy as np
import onnx
import peft
import pytest
import safetensors.torch
import torch
import transformers
from onnx import helper, numpy_helper

from releasebuild.conventions.chat_templates import Chat, render_chats
from releasebuild.formats.weights.onnx import external_data
from support.checkpoints import CASES
from support.gguf_files import write_gguf
from support.model_folders import write

pytestmark = [pytest.mark.xdist_group("loaders"), pytest.mark.usefixtures("one_job")]

MODELS = CASES.with_name("models")
CHAT = [{"role": "user", "content": "é <b>"}, {"role": "assistant", "content": "a"}]
TEMPLATE = """\
{% set state = namespace(count=0) %}
{% for message in messages %}
    {% if message.role == "system" %}{% continue %}{% endif %}
    {% set state.count = state.count + 1 %}
    {% generation %}{% set inner = 1 %}{{ message | tojson(indent=1) }}{% endgeneration %}{{ inner }}
{% endfor %}
{{ state.count }} {{ tools }} {{ missing }} {{ add_generation_prompt }} {{ eos_token }}
"""


def findings(project, folder):
    shutil.copytree(folder, project.root / "src", dirs_exist_ok=True)
    write(project, {}, "0.3")
    return "\n".join(project.build().warnings)


def test_a_template_renders_as_in_transformers():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS / "ok_chat_model/project/model")
    expected = tokenizer.apply_chat_template(CHAT, chat_template=TEMPLATE, tokenize=False, add_generation_prompt=True)
    assert render_chats(TEMPLATE, [Chat(CHAT, True)], tokenizer.special_tokens_map) == [(expected, None)]


@pytest.mark.parametrize("generation", [None, {}, {"eos_token_id": 2}, {"eos_token_id": [2, 5]}], ids=str)
def test_a_turn_stops_when_generate_stops(project, tmp_path, generation):
    folder = shutil.copytree(MODELS / "ok_chat_model/project/model", tmp_path / "model")
    (folder / "generation_config.json").unlink()
    if generation is not None:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    written = model.generate(torch.tensor([[1]]), max_new_tokens=3, sequence_bias=[[[5], 1e4]])
    assert (written.shape[1] > 2) == ("[turn-does-not-stop]" in findings(project, folder))


@pytest.mark.parametrize(
    ("old", "new"), [("base_model.model.", ""), (".weight", ".default.weight"), (".weight", ".mine.weight")]
)
def test_an_adapter_is_accepted_when_peft_loads_it(project, tmp_path, old, new):
    folder = shutil.copytree(MODELS / "ok_lora/project/adapter", tmp_path / "adapter")
    tensors = safetensors.torch.load((path := folder / "adapter_model.safetensors").read_bytes())
    safetensors.torch.save_file({name.replace(old, new): tensor for name, tensor in tensors.items()}, path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        base = transformers.AutoModelForCausalLM.from_pretrained(MODELS / "ok_lora/project/base")
        loaded = peft.PeftModel.from_pretrained(base, folder).state_dict()
    is_loaded = any(tensor.any() for name, tensor in loaded.items() if "lora_B" in name)
    assert is_loaded == ("[adapter-names]" not in findings(project, folder))


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_data_is_found_wherever_onnx_saves_it(tmp_path, in_one_file):
    first, second, third = (numpy_helper.from_array(np.ones((n, 300), "f4"), f"w{n}") for n in (1, 2, 3))
    branch = helper.make_graph([], "branch", [], [], [second])
    nodes = [helper.make_node("If", [], [], then_branch=branch), helper.make_node("Constant", [], [], value=third)]
    model = helper.make_model(helper.make_graph(nodes, "graph", [], [], [first]))
    options = {"all_tensors_to_one_file": in_one_file, "location": "weights", "convert_attribute": True}
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, **options)
    expected = {path.name: path.stat().st_size for path in tmp_path.iterdir() if path.suffix != ".onnx"}
    with (tmp_path / "model.onnx").open("rb") as file:
        assert external_data(file) == expected
    assert len(expected) == (1 if in_one_file else 3)


@pytest.mark.skipif(not shutil.which("llama-gguf-split"), reason="llama.cpp is not installed")
def test_the_parts_that_llama_cpp_writes_pass_only_together(project, tmp_path):
    write(project, {}, "0.3")
    (project.root / "src").mkdir()
    whole = write_gguf(tmp_path / "whole.gguf")
    subprocess.run(["llama-gguf-split", "--split-max-tensors", "1", whole, project.root / "src/a"], check=True)
    project.build("--strict")
    (project.root / "src/a-00001-of-00003.gguf").unlink()
    [error] = project.build(exit=1).errors
    assert "missing from the inputs: a-00001-of-00003.gguf" in error
