"""Of all that training leaves behind, `init` releases the trained model and nothing else."""

import json

import pytest

from support.checkpoints import layers, load_tensors, safetensors_file, torch_zip, view
from support.layouts import PAPERS, release, write

pytestmark = pytest.mark.usefixtures("one_job")

CONFIG = '{"model_type": "toy", "architectures": ["Toy"]}'
LLAMA = '{"model_type": "llama", "num_hidden_layers": 1}'
LAYER = ["lm_head.weight", "model.layers.0.mlp.up_proj.weight"]
LORA = ["base_model.model.q.lora_A.weight", "base_model.model.q.lora_B.weight"]


def saved(folder, count):
    return {f"{folder}/config.json": CONFIG, f"{folder}/model.safetensors": safetensors_file(layers(count))}


def adapter(folder, base):
    config = json.dumps({"peft_type": "LORA", "base_model_name_or_path": base})
    return {f"{folder}/adapter_config.json": config, f"{folder}/adapter_model.safetensors": safetensors_file(layers(2))}


def state(names, prefix=""):
    return {prefix + name: view() for name in names}


def weights(project):
    return [name for name in project.files("dist/model") if name.endswith(".safetensors")]


@pytest.mark.parametrize(
    "start",
    [
        saved("base_model", 1),
        saved("pretrained/toy", 1),
        saved("hub/models--acme--toy/snapshots/1f", 1),
        {**saved("toy", 1), "toy/.cache/huggingface/.gitignore": "*"},
    ],
)
def test_the_model_that_training_started_from_is_not_the_release(project, start):
    write(project, {**PAPERS, **start, **saved("out/checkpoint-5", 2)})
    release(project, "model")
    assert load_tensors(project.root / "dist/model") == layers(2)


def test_an_adapter_wins_over_its_base_and_leaves_out_what_it_was_merged_into(project):
    write(project, {**PAPERS, **saved("toy", 1), **adapter("out/sft", "acme/toy"), **saved("out/sft/merged", 3)})
    release(project, "model")
    assert weights(project) == ["adapter_model.safetensors"]


@pytest.mark.parametrize("modules", [{}, {"modules.json": "[]"}])
@pytest.mark.parametrize("save", ["epoch_0", "checkpoints/500", "resume"])
def test_saves_in_a_models_folder_stay_behind_and_its_parts_do_not(project, save, modules):
    files = {**saved(".", 2), **saved(save, 1), f"{save}/optimizer.bin": "", **saved("speech_codec", 3), **modules}
    write(project, {**PAPERS, **{f"out/{name}": content for name, content in files.items()}})
    release(project, "model")
    assert weights(project) == ["model.safetensors", "speech_codec/model.safetensors"]
    assert not (project.root / "dist/model" / save).exists()


def test_the_first_model_of_an_accelerate_save_is_the_release(project):
    write(project, {**PAPERS, "step_9/random_states_0.pkl": torch_zip(state("w"))})
    write(project, {f"step_9/{name}.safetensors": safetensors_file(layers(1)) for name in ("model", "model_1")})
    assert release(project, "model").left_out == ["step_9/model_1.safetensors", "step_9/random_states_0.pkl"]


def test_nested_weights_are_not_dropped_as_state(project):
    write(project, {**PAPERS, "last.pt": torch_zip(state("ab") | {"fc._packed_params": [view()]})})
    project.run("init")
    assert "joined with dots" in project.build("--strict", exit=1).errors[0]


def test_the_epoch_in_a_name_counts_and_not_the_loss(project):
    write(project, {**PAPERS, **dict.fromkeys(["loss0.9_epoch2.pt", "loss0.3_epoch12.pt"], torch_zip(state("w")))})
    assert release(project, "model").left_out == ["loss0.9_epoch2.pt"]


@pytest.mark.parametrize(
    "held",
    [
        state(LAYER, "net."),
        state(LAYER, "_forward_module.model._orig_mod."),
        state(LAYER, "model.") | state(["criterion.weight"]),
        state(LAYER, "model.") | state(LAYER, "ema.module."),
        state(LAYER, "module.") | state(["n_averaged"]),
        state(LAYER) | {"train_state": state(["step"]), "optimizer": {"state": state(["exp_avg"])}},
    ],
    ids=["attribute", "DeepSpeed", "loss", "EMA", "SWA", "state among the names"],
)
def test_what_training_put_around_a_transformers_model_is_taken_off(project, held):
    write(project, {**PAPERS, "last.pt": torch_zip(held), "config.json": LLAMA})
    release(project, "model")
    assert sorted(load_tensors(project.root / "dist/model")) == LAYER


@pytest.mark.parametrize(
    ("name", "names", "config", "stem"),
    [
        ("lora.pt", LORA, {"adapter_config.json": '{"peft_type": "LORA"}'}, "adapter_model"),
        ("pytorch_model.bin", ["w"], {"config.json": '{"_diffusers_version": "0.30"}'}, "diffusion_pytorch_model"),
    ],
)
def test_the_weights_get_the_name_that_their_loader_looks_for(project, name, names, config, stem):
    write(project, {**PAPERS, f"run/{name}": torch_zip(state(names)), **config})
    assert release(project, "model").left_out == []
    assert weights(project) == [f"{stem}.safetensors"]


def test_a_generator_wins_over_its_larger_discriminator(project):
    write(project, {**PAPERS, "gan.pt": torch_zip({"discriminator": state("ab"), "generator": state("w")})})
    assert release(project, "model").steps["weights"]["select"] == "generator"


def test_a_small_head_that_was_saved_apart_is_named(project):
    write(project, {**PAPERS, "last.pt": torch_zip({"encoder": state("abcdefghijkl"), "head": state(["weight"])})})
    assert release(project, "model").doubts == ["last.pt holds smaller layers too, which are not released: head"]


def test_scripts_that_go_along_with_remote_code_are_named(project):
    config = '{"model_type": "toy", "auto_map": {"AutoModel": "modeling_toy.Toy"}}'
    write(project, {**PAPERS, "a.pt": torch_zip(state("w")), "config.json": config})
    write(project, dict.fromkeys(["modeling_toy.py", "go.py"], "pass\n"))
    [doubt] = release(project, "model").doubts
    assert doubt.endswith("from the spec: go.py")
