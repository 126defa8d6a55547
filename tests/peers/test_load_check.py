"""load-check, with the real libraries. Starting them is slow, so one build holds many folders."""

import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers

from support.load_check import findings, notes
from support.tiny_models import save_adapter, save_model, tiny_model, tiny_pipeline, tiny_tokenizer

LLAMA = "LlamaForCausalLM"
CODE = """
import torch
from transformers import PreTrainedConfig, PreTrainedModel

class NetConfig(PreTrainedConfig):
    model_type = "net"

class Net(PreTrainedModel):
    config_class = NetConfig

    def __init__(self, config):
        super().__init__(config)
        self.linear = torch.nn.Linear(2, 2, bias=False)
        self.post_init()
"""


def edit_weights(path, edit):
    tensors = edit(safetensors.torch.load(Path(path).read_bytes()))
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def save_with_code(folder):
    folder.mkdir(parents=True)
    (folder / "net.py").write_text(CODE)
    code = {"AutoConfig": "net.NetConfig", "AutoModel": "net.Net"}
    (folder / "config.json").write_text(json.dumps({"model_type": "net", "architectures": ["Net"], "auto_map": code}))
    safetensors.torch.save_file({"linear.weight": torch.ones(2, 2)}, folder / "model.safetensors", {"format": "pt"})


def build(project, exit, **options):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
    project.spec(f'[steps.loads]\nuses = "load-check"\n{lines}')
    return project.build(exit=exit)


def test_the_step_names_each_folder_that_does_not_load(project):
    top = project.root / "dist"
    for name in ("sound", "lacking", "extra", "allowed", "narrow", "mute", "unreleased"):
        save_model(LLAMA, top / name)
    tiny_model(LLAMA).half().save_pretrained(top / "sound", variant="fp16", max_shard_size="4KB")
    edit_weights(top / "lacking/model.safetensors", lambda all: {n: t for n, t in all.items() if "1.mlp.up" not in n})
    edit_weights(top / "extra/model.safetensors", lambda all: all | {"critic.weight": torch.ones(1)})
    edit_weights(top / "allowed/model.safetensors", lambda all: all | {"v_head.weight": torch.ones(1)})
    edit_config(top / "narrow", head_dim=4)
    (top / "mute/tokenizer.json").unlink()
    save_with_code(top / "code")
    project.write("dist/router/modules.json", "[]")
    project.write("dist/router/query_1_Dense/config.json", '{"in_features": 1}')
    safetensors.torch.save_file({"linear.weight": torch.ones(1, 1)}, top / "router/query_1_Dense/model.safetensors")
    save_model(LLAMA, project.root / "base")
    save_adapter("lora", project.root / "base", top / "adapter")
    options = {"allow_weights": ["v_head.*"], "ignore": ["mismatched-weights"], "trust_remote_code": True}

    run = build(project, 1, inputs="dist", exclude=["**/unreleased/*.safetensors"], base_model="base", **options)

    assert dict(re.fullmatch(r"dist/(\w+): .* \[(.*)\]", error).groups() for error in run.errors) == {
        "lacking": "missing-weights",
        "extra": "unexpected-weights",
        "mute": "load-error",
        "unreleased": "load-error",
    }
    assert "at random: model.layers.1.mlp.up_proj.weight [" in "".join(run.errors)
    assert {
        f"dist/sound: loaded {LLAMA} (fp16)",
        "dist/code: loaded Net",
        f"dist/adapter: loaded the adapter onto {LLAMA}",
    } <= set(run.json["steps"]["loads"]["notes"])


def test_the_step_loads_a_dataset(project):
    for split, count in (("train", 3), ("test", 1)):
        project.write(f"data/{split}.jsonl", '{"text": "a"}\n' * count)
    card = "---\ndataset_info: {{description: {}, features: [{{name: text, dtype: {}}}]}}\n---\n"
    project.write("data/README.md", card.format("A tpyo", "int64"))
    assert build(project, 1, inputs="data").errors[0].endswith("[load-error]")
    project.write("data/README.md", card.format("A tpyo", "string"))
    assert "train 3, test 1" in build(project, 0, inputs="data").json["steps"]["loads"]["notes"][0]
    project.write("data/README.md", card.format("A typo", "string"))
    (project.root / "data/train.jsonl").unlink()
    assert project.build("--allow-missing").ran == ["loads"]


@pytest.mark.parametrize("streaming", [False, True])
def test_a_dataset_fails_on_a_later_file(project, streaming, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", project.root.with_name("cache"))
    project.write("train-0.jsonl", '{"text": "a"}\n')
    project.write("train-1.jsonl", '{"text": "a"}\n')
    assert notes(project.root, streaming=streaming) == ["loaded the rows of default: train 2"]
    project.write("train-2.jsonl", '{"text": "a"}\n{"te')
    assert findings(project.root, streaming=streaming) == ["load-error"]


def test_code_is_not_run_unless_it_is_trusted(tmp_path):
    save_with_code(tmp_path / "model")
    (tmp_path / "model/net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{CODE}")
    assert findings(tmp_path / "model") == ["load-error"]
    assert not (tmp_path / "ran").exists()


def test_an_adapter_must_fit_its_base_model(tmp_path):
    save_model(LLAMA, tmp_path / "base")
    save_adapter("lora", tmp_path / "base", adapter := tmp_path / "adapter")
    assert notes(adapter) == ["not checked: whether the adapter fits its model, as base_model is not set"]
    for changes, name in [
        ({"num_hidden_layers": 3}, "missing-weights"),
        ({"num_hidden_layers": 1}, "unexpected-weights"),
        ({"hidden_size": 8}, "load-error"),
    ]:
        tiny_model(LLAMA, **changes).save_pretrained(tmp_path / "other")
        assert findings(adapter, base_model=str(tmp_path / "other")) == [name]


@pytest.mark.parametrize("kind", ["classifier", "added tokens", "prompt"])
def test_an_adapter_may_bring_weights_of_its_own(tmp_path, kind):
    save_model(LLAMA, base := tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    config = peft.LoraConfig(r=2, task_type="CAUSAL_LM")
    if kind == "classifier":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=5)
        config.task_type = "SEQ_CLS"
    elif kind == "added tokens":
        model.resize_token_embeddings(50, mean_resizing=False)
        tiny_tokenizer(50).save_pretrained(tmp_path / "adapter")
    else:
        config = peft.PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM")
    peft.get_peft_model(model, config).save_pretrained(tmp_path / "adapter")
    assert findings(tmp_path / "adapter", base_model=str(base)) == []


def test_a_lora_must_fit_its_pipeline(tmp_path):
    (pipeline := tiny_pipeline()).save_pretrained(base := tmp_path / "base")
    pipeline.unet.add_adapter(peft.LoraConfig(r=2, target_modules=["to_q"]))
    pipeline.save_lora_weights(lora := tmp_path / "lora", peft.get_peft_model_state_dict(pipeline.unet))
    assert notes(lora, base_model=str(base)) == ["loaded the LoRA onto StableDiffusionPipeline"]
    for old, new in (("mid_block", "middle"), ("unet.", "transformer.")):
        shutil.copytree(lora, other := tmp_path / new)
        path = other / "pytorch_lora_weights.safetensors"
        edit_weights(path, lambda all, old=old, new=new: {name.replace(old, new): t for name, t in all.items()})
        assert findings(other, base_model=str(base)) != []


def test_a_quantised_model_is_loaded_for_real(tmp_path):
    tiny_model(LLAMA, hidden_size=64, intermediate_size=64).save_pretrained(tmp_path / "plain")
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "plain", quantization_config=settings)
    model.save_pretrained(packed := tmp_path / "packed")
    assert notes(packed) == [f"loaded {LLAMA}"]
    edit_weights(packed / "model.safetensors", lambda all: {n: t for n, t in all.items() if n != "model.norm.weight"})
    assert findings(packed) == ["missing-weights"]


@pytest.mark.skipif(find_spec("timm") is not None, reason="timm is installed")
def test_an_architecture_whose_package_is_missing_is_a_note(project):
    project.write("config.json", '{"model_type": "timm_wrapper", "architecture": "resnet18"}')
    safetensors.torch.save_file({"fc.bias": torch.ones(1)}, project.root / "model.safetensors")
    assert notes(project.root) == ["not checked: it needs timm, which is not installed"]


def test_a_quantiser_that_this_machine_lacks_is_a_note(tmp_path):
    save_model(LLAMA, tmp_path)
    edit_config(tmp_path, quantization_config={"quant_method": "awq", "bits": 4})
    assert notes(tmp_path)[0].startswith("not checked: its quantised weights")
    (tmp_path / "model.safetensors").unlink()
    assert findings(tmp_path) == ["load-error"]


@pytest.mark.parametrize("name", ["model.gguf", "model.onnx", "onnx/model.onnx"])
@pytest.mark.parametrize("with_config", [False, True])
def test_a_model_for_another_runtime_is_no_dataset(project, name, with_config):
    save_model(LLAMA, project.root)
    (project.root / "model.safetensors").unlink()
    if not with_config:
        (project.root / "config.json").unlink()
    project.write(name, "weights")
    project.write("README.md", "---\nlicense: mit\n---\n")
    [note] = notes(project.root)
    assert note.startswith("not loaded: its ")


@pytest.mark.parametrize(("model_type", "found"), [("llama", ["load-error"]), ("style_text_to_speech_2", [])])
def test_the_tokenizer_of_an_export_must_load_only_if_it_is_for_transformers(project, model_type, found):
    project.write("config.json", json.dumps({"model_type": model_type}))
    project.write("tokenizer_config.json", "{}")
    project.write("tokenizer.json", "{}")
    project.write("model.onnx", "weights")
    assert findings(project.root) == found


def test_a_speech_model_may_lack_the_mask_that_only_training_uses(tmp_path):
    save_model("Wav2Vec2ForCTC", tmp_path)
    path = tmp_path / "model.safetensors"
    assert "wav2vec2.masked_spec_embed" in safetensors.torch.load(path.read_bytes())
    edit_weights(path, lambda all: {name: t for name, t in all.items() if "masked_spec" not in name})
    assert notes(tmp_path) == ["loaded Wav2Vec2ForCTC"]
