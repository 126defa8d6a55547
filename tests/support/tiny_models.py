"""Tiny models with random weights, saved by the real libraries. Only the peer tests can import this."""

import copy

import diffusers
import peft
import tokenizers
import torch
import transformers

VOCABULARY = 48
TOKENIZER_SIZE = VOCABULARY - 8
WIDTHS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {**WIDTHS, "vocab_size": VOCABULARY, "max_position_embeddings": 32}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, **TOKENS, "num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {**DECODER, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
IMAGE = {**WIDTHS, "image_size": 8, "patch_size": 4}
PAIR = {"vocab_size": VOCABULARY, "d_model": 16, "encoder_layers": 2, "decoder_layers": 3, **TOKENS} | {
    f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in (("ffn_dim", 24), ("attention_heads", 2))
}
T5 = {"vocab_size": VOCABULARY, "d_model": 16, "d_ff": 24, "d_kv": 8, "num_layers": 2, "num_heads": 2}
WAVE = {**WIDTHS, "conv_dim": [8], "conv_stride": [2], "conv_kernel": [3], "num_conv_pos_embeddings": 4}
LATENT = {"kv_lora_rank": 4, "q_lora_rank": 4, "qk_rope_head_dim": 8, "qk_nope_head_dim": 4, "v_head_dim": 4}

ARCHITECTURES = {
    # Encoders
    "BertForMaskedLM": TEXT,
    "RobertaForSequenceClassification": TEXT,
    "AlbertModel": {**TEXT, "embedding_size": 8},
    "DistilBertForQuestionAnswering": {
        "vocab_size": VOCABULARY,
        "dim": 16,
        "hidden_dim": 24,
        "n_layers": 2,
        "n_heads": 2,
    },
    "DebertaV2Model": TEXT,
    # Decoders
    "LlamaForCausalLM": DECODER,
    "Qwen3ForCausalLM": {**DECODER, "tie_word_embeddings": True},
    "GPT2LMHeadModel": {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 32, **TOKENS},
    "GPTNeoXForCausalLM": TEXT,
    "OPTForCausalLM": {**TEXT, "ffn_dim": 24, "word_embed_proj_dim": 8},
    "MambaForCausalLM": {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},
    # Encoder-decoders
    "T5ForConditionalGeneration": T5,
    "BartForConditionalGeneration": {**PAIR, "max_position_embeddings": 32},
    # Mixtures of experts
    "MixtralForCausalLM": {**EXPERTS, "num_local_experts": 3},
    "DeepseekV3ForCausalLM": {
        **EXPERTS,
        **LATENT,
        "n_routed_experts": 4,
        "first_k_dense_replace": 1,
        "n_group": 1,
        "topk_group": 1,
    },
    # Vision
    "ViTForImageClassification": IMAGE,
    "ResNetForImageClassification": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2]},
    "SwinModel": {"image_size": 16, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 2},
    # Speech
    "WhisperForConditionalGeneration": {
        **PAIR,
        "num_mel_bins": 8,
        "max_source_positions": 8,
        "max_target_positions": 8,
        "decoder_start_token_id": 1,
    },
    "Wav2Vec2ForCTC": {**WAVE, "vocab_size": VOCABULARY, "num_conv_pos_embedding_groups": 2},
    # Multimodal
    "CLIPModel": {"text_config": {**TEXT, **TOKENS}, "vision_config": IMAGE, "projection_dim": 8},
    "LlavaForConditionalGeneration": {
        "text_config": {"model_type": "llama", **DECODER},
        "vision_config": {"model_type": "clip_vision_model", **IMAGE, "num_hidden_layers": 3},
        "image_token_index": TOKENIZER_SIZE - 1,
    },
    "VisionEncoderDecoderModel": {
        "encoder": {"model_type": "vit", **IMAGE},
        "decoder": {"model_type": "trocr", **PAIR},
    },
}

ADAPTERS = {
    "lora": lambda: peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"),
    "dora": lambda: peft.LoraConfig(r=2, target_modules=["o_proj"], use_dora=True, modules_to_save=["lm_head"]),
    "ia3": lambda: peft.IA3Config(task_type="CAUSAL_LM"),
}


def tiny_model(name, **changes):
    cls = getattr(transformers, name)
    return cls(cls.config_class.from_dict(copy.deepcopy(ARCHITECTURES[name] | changes)))


def tiny_tokenizer(size=TOKENIZER_SIZE):
    """By default smaller than the embeddings, which are then padded."""
    words = ["<pad>", "<s>", "</s>", "<unk>", *(f"w{number}" for number in range(size - 4))]
    model = tokenizers.models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>")
    return transformers.TokenizersBackend(tokenizer_object=tokenizers.Tokenizer(model), unk_token="<unk>")


def save_model(name, folder, **options):
    tiny_model(name).save_pretrained(folder, **options)
    if "vocab_size" in str(ARCHITECTURES[name]):
        tiny_tokenizer().save_pretrained(folder)
    if "num_channels" in (folder / "config.json").read_text():
        transformers.ViTImageProcessorPil().save_pretrained(folder)


def save_adapter(kind, base, folder):
    """With every weight moved, as training would."""
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), ADAPTERS[kind]())
    model.peft_config["default"].base_model_name_or_path = "acme/tiny"
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter)
    model.save_pretrained(folder, save_embedding_layers=False)


def tiny_pipeline():
    blocks = {"block_out_channels": (8, 16), "norm_num_groups": 4, "layers_per_block": 1}
    letters = ["<|startoftext|>", "<|endoftext|>", *"abcd", *(f"{letter}</w>" for letter in "abcd")]
    return diffusers.StableDiffusionPipeline(
        unet=diffusers.UNet2DConditionModel(
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            cross_attention_dim=16,
            attention_head_dim=2,
            sample_size=64,
            **blocks,
        ),
        vae=diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **blocks
        ),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**TEXT, **TOKENS)),
        tokenizer=transformers.CLIPTokenizer(vocab={word: number for number, word in enumerate(letters)}, merges=[]),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
