"""Of all that training leaves behind, `init` releases the trained model and nothing else."""

import json

import pytest

from support.checkpoints import f32, layers, load_tensors, safetensors_file, torch_zip, view
from support.layouts import PAPERS, release, write

pytestmark = pytest.mark.usefixtures("one_job")

CONFIG = '{"model_type": "toy", "architectures": ["Toy"]}'
LLAMA = '{"model_type": "llama", "num_hidden_layers": 1}'
LAYER = ["lm_head.weight", "model.layers.0.mlp.up_proj.weight"]
LORA = ["base_model.model.q.lora_A.weight", "base_model.model.q.lora_B.weight"]


def saved(folder, count):
    return {f"{folder}/config.json": CONFIG, f"{folder}/model.safetensors": safetensors_file(layers(count))}


def adapter(folder, base):
    config = json.dumps({"peft_type": "LORA", "r": 2, "base_model_name_or_path": base})
    lora = {f"base_model.model.layer.0.lora_{side}.weight": f32(2, 2, start=1) for side in "AB"}
    return {f"{folder}/adapter_config.json": config, f"{folder}/adapter_model.safetensors": safetensors_file(lora)}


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


def lightning(step, best, monitor="val_loss"):
    callbacks = {"EarlyStopping": {"wait_count": 0}, "ModelCheckpoint": {"monitor": monitor, "best_model_path": best}}
    saved = {"pytorch-lightning_version": "2.5", "global_step": step, "callbacks": callbacks}
    return torch_zip({**saved, "state_dict": state([f"step{step}"])})


@pytest.mark.parametrize(
    ("files", "step", "is_doubted"),
    [
        ({"c/last.ckpt": lightning(9, "/x/c/epoch=2.ckpt"), "c/epoch=2.ckpt": lightning(2, "/x/c/epoch=2.ckpt")}, 2, 0),
        ({"loss=0.9.ckpt": lightning(1, "loss=0.9.ckpt"), "loss=0.3.ckpt": lightning(5, "D:\\loss=0.3.ckpt")}, 5, 0),
        ({"all/last.ckpt": lightning(9, "/x/top/a.ckpt"), "top/a.ckpt": lightning(2, "/x/top/a.ckpt")}, 2, 0),
        ({"last.ckpt": lightning(9, "a.ckpt", monitor=None), "a.ckpt": lightning(2, "a.ckpt", monitor=None)}, 9, 0),
        ({"final.ckpt": lightning(9, "a.ckpt"), "a.ckpt": lightning(2, "a.ckpt")}, 9, 1),
        ({"v1/c/last.ckpt": lightning(9, "v1/c/a.ckpt"), "v0/c/a.ckpt": lightning(2, "v0/c/a.ckpt")}, 9, 1),
    ],
    ids=["last", "scores", "two folders", "no monitor", "final", "gone"],
)
def test_it_takes_lightnings_best_checkpoint(project, files, step, is_doubted):
    write(project, {**PAPERS, **files})
    assert sum("best_model_path" in doubt for doubt in release(project, "model").doubts) == is_doubted
    assert list(load_tensors(project.root / "dist/model")) == [f"step{step}"]


@pytest.mark.parametrize(
    "earlier",
    [
        ["cat-000002", "cat-000004"],
        ["cat-step00000500", "cat-step00000500-state/model", "cat-state/model"],
        ["cat_000000250"],
    ],
)
def test_a_final_file_wins_over_the_numbered_saves_of_its_name(project, earlier):
    write(project, {f"out/{name}.safetensors": safetensors_file(layers(1)) for name in earlier})
    write(project, {**PAPERS, "out/cat.safetensors": safetensors_file(layers(2))})
    release(project, "model")
    assert load_tensors(project.root / "dist/model") == layers(2)


@pytest.mark.parametrize(
    ("names", "path", "stems"),
    [
        ("encoder.pt decoder.pt", [], "decoder encoder"),
        ("encoder.pt decoder.pt", ["encoder.pt"], "model"),
        ("encoder-9.pt decoder-9.pt encoder-10.pt decoder-10.pt", [], "decoder-10 encoder-10"),
        ("embedding_model.ckpt classifier.ckpt", [], "classifier embedding_model"),
        ("decoder.pt encoder.pt encoder_ema.pt discriminator.pt", [], "decoder encoder"),
        ("model.pt head.pt backbone.pt vgg.pt", [], "head model"),
        ("pytorch_model.bin mm_projector.bin config.json", [], "mm_projector model"),
        ("classifier.pt classifier_old.pt", [], "model"),
        ("cnn.pt lstm.pt", [], "model"),
    ],
)
def test_a_model_in_several_files_is_released_whole(project, names, path, stems):
    files = {name: torch_zip(state([f"layer{number}.weight"])) for number, name in enumerate(names.split())}
    write(project, {**PAPERS, **{name: CONFIG if name == "config.json" else each for name, each in files.items()}})
    release(project, "model", *path)
    assert weights(project) == [f"{stem}.safetensors" for stem in stems.split()]
    assert len(load_tensors(project.root / "dist/model")) == len(stems.split())


def test_a_head_that_the_model_holds_too_is_not_released_again(project):
    write(project, {**PAPERS, "model.pt": torch_zip(state(LAYER)), "head.pt": torch_zip(state(["weight"]))})
    assert release(project, "model").left_out == ["head.pt"]


def test_a_damaged_module_is_an_error(project):
    write(project, {"encoder.pt": torch_zip(state("w")), "decoder.pt": b""})
    assert "decoder.pt: is empty" in project.run("init", exit=1).stderr


@pytest.mark.parametrize("weights", ["run/last.pt", "model/pytorch_model.bin"])
def test_named_chat_templates_go_with_their_tokenizer(project, weights):
    tokenizer = {"run/tokenizer.json": "{}", "run/tokenizer_config.json": "{}", "run/chat_template.jinja": "a"}
    write(project, {**PAPERS, **tokenizer, "run/additional_chat_templates/tool_use.jinja": "b"})
    write(project, {weights: torch_zip(state("w")), f"{weights.partition('/')[0]}/config.json": CONFIG})
    assert release(project, "model").left_out == []
    assert project.read("dist/model/additional_chat_templates/tool_use.jinja") == b"b"
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= set(project.files("dist/model"))


def test_it_offers_load_check_where_a_loader_could_judge(project):
    write(project, saved("model", 1))
    assert "load-check" in project.run("init").stdout
    assert b'# [steps.loads]\n# uses = "load-check"\n# inputs = ["dist/model"]\n' in project.read("release.toml")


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


def test_a_generators_file_wins_over_that_of_its_discriminator(project):
    write(project, {**PAPERS, "D_900.pth": torch_zip(state("ab")), "G_900.pth": torch_zip(state("w"))})
    assert release(project, "model").left_out == ["D_900.pth"]


def test_a_small_head_that_was_saved_apart_is_named(project):
    write(project, {**PAPERS, "last.pt": torch_zip({"encoder": state("abcdefghijkl"), "head": state(["weight"])})})
    assert release(project, "model").doubts == ["last.pt holds smaller layers too, which are not released: head"]


def test_scripts_that_go_along_with_remote_code_are_named(project):
    config = '{"model_type": "toy", "auto_map": {"AutoModel": "modeling_toy.Toy"}}'
    write(project, {**PAPERS, "a.pt": torch_zip(state("w")), "config.json": config})
    write(project, dict.fromkeys(["modeling_toy.py", "go.py"], "pass\n"))
    [doubt] = release(project, "model").doubts
    assert doubt.endswith("from the spec: go.py")
