"""transformers, diffusers and PEFT load what the weight steps write."""

import diffusers
import peft
import pytest
import torch
import transformers

from support.checkpoints import use_step


def assert_same_weights(loaded, original):
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)


def tiny_bert():
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "max_position_embeddings": 20}
    return transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, num_attention_heads=2, **sizes))


def release(project, safe, **options):
    use_step(project, "safetensors-reshard" if safe else "torch-zip-convert", **options)
    assert project.build().warnings == []
    assert not [name for name in project.files("out") if name.endswith((".bin", ".pt"))]
    return project.root / "out"


@pytest.mark.parametrize("tied", ["keep", "drop"])
def test_t5_small_generates_the_same_tokens(project, tied):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    for part in (model.config, model.generation_config, tokenizer):
        part.save_pretrained(project.root / "src")
    state = model.state_dict()
    assert state["shared.weight"].data_ptr() == state["lm_head.weight"].data_ptr()
    torch.save(state, project.root / "src/pytorch_model.bin")

    out = release(project, safe=False, max_shard_size="100MB", tied=tied)

    prompt = transformers.AutoTokenizer.from_pretrained(out)(
        "translate English to German: Good morning.", return_tensors="pt"
    )
    loaded = transformers.AutoModelForSeq2SeqLM.from_pretrained(out)
    assert_same_weights(loaded, model)
    tokens = loaded.generate(**prompt, max_new_tokens=12)
    assert tokens.tolist() == model.generate(**prompt, max_new_tokens=12).tolist()
    assert "Morgen" in tokenizer.decode(tokens[0])


@pytest.mark.parametrize("safe", [True, False])
def test_a_diffusers_pipeline_with_variants(project, safe):
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    unet = diffusers.UNet2DModel(
        sample_size=8, block_out_channels=(8, 16), norm_num_groups=4, layers_per_block=1, **blocks
    )
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipeline.save_pretrained(project.root / "src", safe_serialization=safe)
    full = diffusers.UNet2DModel.from_pretrained(project.root / "src/unet")
    unet.half()
    pipeline.save_pretrained(project.root / "src", safe_serialization=safe, variant="fp16", max_shard_size="30KB")

    out = release(project, safe, max_shard_size="40kB")

    assert "diffusion_pytorch_model.safetensors.index.fp16.json" in project.files("out/unet")
    assert_same_weights(diffusers.DDPMPipeline.from_pretrained(out).unet, full)
    half = diffusers.DDPMPipeline.from_pretrained(out, variant="fp16", dtype=torch.float16)
    assert_same_weights(half.unet, unet)


@pytest.mark.parametrize("safe", [True, False])
def test_a_trainer_folder(project, safe):
    model = tiny_bert()
    for folder, saved in ((project.root / "src", model), (project.root / "src/checkpoint-500", tiny_bert())):
        if safe:
            saved.save_pretrained(folder, max_shard_size="8KB")
        else:
            saved.config.save_pretrained(folder)
            torch.save(saved.state_dict(), folder / "pytorch_model.bin")
        torch.save(torch.optim.AdamW(saved.parameters()).state_dict(), folder / "optimizer.pt")
        torch.save(saved.config, folder / "training_args.bin")

    out = release(project, safe, max_shard_size="10kB")

    assert not (out / "checkpoint-500").exists()
    assert_same_weights(transformers.AutoModel.from_pretrained(out), model)


@pytest.mark.parametrize("safe", [True, False])
def test_a_lora_adapter(project, safe):
    tiny_bert().save_pretrained(base := project.root / "base")
    config = peft.LoraConfig(r=2, target_modules=["query"], init_lora_weights=False)
    model = peft.get_peft_model(transformers.AutoModel.from_pretrained(base), config)
    model.save_pretrained(project.root / "src", safe_serialization=safe)

    out = release(project, safe)

    assert_same_weights(peft.PeftModel.from_pretrained(transformers.AutoModel.from_pretrained(base), out), model)
