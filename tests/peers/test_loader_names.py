"""Each loader still finds its file, its code and its config once a weights step has laid them out."""

import diffusers
import peft
import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors.torch import load_file, save_file

from support.checkpoints import use_step


def tiny_bert(**settings):
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "max_position_embeddings": 20}
    config = transformers.BertConfig(num_hidden_layers=2, num_attention_heads=2, **sizes, **settings)
    return transformers.BertModel(config)


def release(project, uses="safetensors-reshard", **options):
    use_step(project, uses, **options)
    project.build("--strict", "-j1")
    return project.root / "out"


def assert_loads_as(folder, model, **options):
    loaded = transformers.AutoModel.from_pretrained(folder, **options)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    return loaded


def test_diffusers_finds_a_lora(project):
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(8,), norm_num_groups=4, layers_per_block=1, cross_attention_dim=8, **blocks
    )
    unet.add_adapter(peft.LoraConfig(r=2, target_modules=["to_q"], init_lora_weights=False))
    pipeline, layers = diffusers.StableDiffusionPipeline, peft.get_peft_model_state_dict(unet)
    pipeline.save_lora_weights(project.root / "src", unet_lora_layers=layers, safe_serialization=False)

    found, _ = pipeline.lora_state_dict(release(project, "torch-zip-convert", dtype="fp16", variant="fp16"))

    torch.testing.assert_close(found, {f"unet.{name}": value.half() for name, value in layers.items()}, rtol=0, atol=0)


def test_diffusers_finds_an_embedding(project):
    from diffusers.loaders.textual_inversion import load_textual_inversion_state_dicts

    (project.root / "src").mkdir()
    torch.save(embedding := {"<cat>": torch.randn(8)}, project.root / "src/learned_embeds.bin")
    out = release(project, "torch-zip-convert")
    torch.testing.assert_close(load_textual_inversion_state_dicts([str(out)]), [embedding], rtol=0, atol=0)


def test_transformers_finds_the_file_that_its_config_names(project):
    model = tiny_bert()
    model.config.save_pretrained(project.root / "src")
    config = project.read("src/config.json").decode()
    project.write("src/config.json", config.replace("{", '{"transformers_weights": "tuned.safetensors",', 1))
    save_file(model.state_dict(), project.root / "src/tuned.safetensors")
    assert_loads_as(release(project), model)


def test_remote_code_and_a_licence_lie_beside_the_weights(project, monkeypatch, tmp_path):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    model = tiny_bert(auto_map={"AutoModel": "modeling.Net"})
    model.save_pretrained(project.root / "src")
    project.write("src/scheduler.py", "STEPS = 7\n")
    code = (
        "from transformers import BertModel\nfrom .scheduler import STEPS\nclass Net(BertModel):\n    steps = STEPS\n"
    )
    project.write("src/modeling.py", code)
    project.write("LICENSE", "MIT")

    out = release(project, inputs=["src", "LICENSE"], max_shard_size="10kB")

    assert assert_loads_as(out, model, trust_remote_code=True).steps == 7
    assert (out / "LICENSE").exists()


def test_the_shards_of_torchs_own_writer_are_resharded(project):
    model = tiny_bert()
    model.config.save_pretrained(project.root / "src")
    numbers = {name: 1 + number % 2 for number, name in enumerate(model.state_dict())}
    writer = dcp.HuggingFaceStorageWriter(str(project.root / "src"), fqn_to_index_mapping=numbers)
    dcp.save(model.state_dict(), storage_writer=writer, no_dist=True)

    out = release(project)

    assert load_file(out / "model.safetensors").keys() == numbers.keys()
    assert_loads_as(out, model)
