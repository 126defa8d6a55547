"""The merged model gives the logits of its base with the adapter loaded by PEFT."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from releasebuild.conventions.tensor_names import HEAD, is_token_embedding, ties_to_lm_head
from support.checkpoints import failure, use_step
from support.tiny_models import DECODER, IMAGE, TEXT, VOCABULARY, tiny_model

pytestmark = [pytest.mark.usefixtures("one_job"), pytest.mark.filterwarnings("ignore")]

MODELS = {
    "llama": lambda: tiny_model("LlamaForCausalLM", attention_bias=True),
    "tied qwen3": lambda: tiny_model("Qwen3ForCausalLM", attention_bias=True),
    "gpt2": lambda: tiny_model("GPT2LMHeadModel"),
    "gpt-neox": lambda: tiny_model("GPTNeoXForCausalLM"),
    "phi": lambda: transformers.PhiForCausalLM(transformers.PhiConfig(**TEXT)),
    "gemma3 with images": lambda: transformers.Gemma3ForConditionalGeneration(
        transformers.Gemma3Config(
            text_config={**DECODER, "attention_bias": True}, vision_config=IMAGE, mm_tokens_per_image=4
        )
    ),
}
ATTENTION = {"gpt2": ["c_attn", "attn.c_proj"], "gpt-neox": ["query_key_value", "dense"]}
SETTINGS = {
    "plain": {},
    "all linear": {"target_modules": "all-linear"},
    "rslora": {"use_rslora": True},
    "patterns": {"rank_pattern": {r"1\..*\.FIRST": 2, "FIRST": 6}, "alpha_pattern": {"SECOND": 3, ".*SECOND": 50}},
    "some layers": {"layers_to_transform": [1]},
    "dora": {"use_dora": True},
    "dora on the embedding": {"use_dora": True, "target_modules": ["EMBEDDING", "FIRST"]},
    "all biases": {"bias": "all"},
    "own biases": {"bias": "lora_only"},
    "lora bias": {"lora_bias": True, "bias": "lora_only"},
    "embedding": {"target_modules": ["EMBEDDING"]},
    "head": {"target_modules": ["SECOND", "HEAD"]},
    "embedding and head": {"target_modules": ["EMBEDDING", "HEAD"]},
    "embedding and head, kept tied": {"target_modules": ["EMBEDDING"], "ensure_weight_tying": True},
    "saved embedding": {"modules_to_save": ["EMBEDDING"]},
    "saved head": {"modules_to_save": ["HEAD"]},
    "saved pair, kept tied": {"modules_to_save": ["EMBEDDING"], "ensure_weight_tying": True},
    "tokens": {"trainable_token_indices": [7, 3]},
    "other tokens in the head": {"trainable_token_indices": {"EMBEDDING": [7, 3], "HEAD": [5]}},
    "resized": {"vocabulary": VOCABULARY + 4},
    "resized, with new tokens": {"vocabulary": VOCABULARY + 2, "trainable_token_indices": [VOCABULARY + 1, 3]},
    "resized, with a saved head": {"vocabulary": VOCABULARY + 4, "modules_to_save": ["HEAD"]},
    "resized, with both saved": {"vocabulary": VOCABULARY + 4, "modules_to_save": ["EMBEDDING", "HEAD"]},
}
STAYS_TIED = ("tokens", "resized", "resized, with new tokens", "saved pair, kept tied", "embedding and head, kept tied")


def save_base(project, model):
    """Biases and norms start at 0 and 1, which would hide a mistake."""
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(project.root / "base")
    return type(model)


def load_base(project, cls, vocabulary=None):
    model = cls.from_pretrained(project.root / "base")
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    return model


def train(project, cls, vocabulary=None, **settings):
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 7, **settings})
    model = peft.get_peft_model(load_base(project, cls, vocabulary), config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    # PEFT does not notice that a model of text and images was resized.
    model.save_pretrained(project.root / "src", save_embedding_layers=bool(vocabulary) or "auto")
    use_step(project, "lora-merge", base_model="base")


def assert_merges(project, cls, vocabulary=None, **inputs):
    assert project.build().warnings == []
    merged, loading = cls.from_pretrained(project.root / "out", output_loading_info=True)
    assert not any(loading.values()), loading
    inputs = inputs or {"input_ids": torch.arange(vocabulary or VOCABULARY).reshape(2, -1)}
    base = load_base(project, cls, vocabulary)
    with torch.no_grad():
        before = base(**inputs).logits
        expected = peft.PeftModel.from_pretrained(base, project.root / "src").eval()(**inputs).logits
        torch.testing.assert_close(merged(**inputs).logits, expected, rtol=1e-4, atol=1e-5)
    assert (before - expected).abs().max() > 1e-3
    return merged


def module_name(model, module):
    return next(name for name, each in model.named_modules() if each is module).rpartition(".")[2]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", MODELS)
def test_setting(project, name, setting):
    torch.manual_seed(0)
    cls = save_base(project, model := MODELS[name]())
    first, second = ATTENTION.get(name, ["q_proj", "v_proj"])
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    names = {"FIRST": first, "SECOND": second, "EMBEDDING": module_name(model, embedding)}
    text = json.dumps({"target_modules": [first, second], **SETTINGS[setting]})
    for word, module in {**names, "HEAD": module_name(model, head)}.items():
        text = text.replace(word, module)
    settings = json.loads(text)
    train(project, cls, **settings)
    merged = assert_merges(project, cls, settings.get("vocabulary"))
    # PEFT's ensure_weight_tying does not know GPT-2's name for the embedding.
    if setting in STAYS_TIED and embedding.weight is head.weight and not (name == "gpt2" and "kept" in setting):
        assert merged.get_input_embeddings().weight is merged.get_output_embeddings().weight


@pytest.mark.parametrize("init", ["gaussian", "orthogonal", "nora", False])
def test_starting_values_that_leave_the_base_alone(project, init):
    train(project, cls := save_base(project, MODELS["llama"]()), target_modules=["q_proj"], init_lora_weights=init)
    assert_merges(project, cls)


TOKENS = {"input_ids": torch.tensor([[4, 9, 3, 7]])}
PIXELS = {"pixel_values": torch.linspace(-1, 1, 192).reshape(1, 3, 8, 8)}


@pytest.mark.parametrize(
    ("name", "changes", "settings", "inputs"),
    [
        ("MixtralForCausalLM", {}, {"target_modules": ["q_proj", "o_proj"]}, TOKENS),
        ("MambaForCausalLM", {}, {"target_modules": ["in_proj", "embeddings"]}, TOKENS),
        ("OPTForCausalLM", {}, {"target_modules": ["fc1", "embed_tokens"]}, TOKENS),
        ("BertForMaskedLM", {}, {"target_modules": ["query", "dense"]}, TOKENS),
        ("T5ForConditionalGeneration", {}, {"target_modules": ["q"]}, {**TOKENS, "labels": TOKENS["input_ids"]}),
        (
            "RobertaForSequenceClassification",
            {},
            {"target_modules": ["query", "word_embeddings"], "task_type": "SEQ_CLS"},
            TOKENS,
        ),
        (
            "LlavaForConditionalGeneration",
            {"image_token_index": 5},
            {"target_modules": ["q_proj", "linear_1", "lm_head"]},
            {"input_ids": torch.tensor([[5, 5, 5, 5, 9]]), **PIXELS},
        ),
        ("ResNetForImageClassification", {}, {"target_modules": ["convolution"], "use_dora": True}, PIXELS),
        ("ViTForImageClassification", {}, {"target_modules": "all-linear", "modules_to_save": ["classifier"]}, PIXELS),
    ],
)
def test_other_architectures(project, name, changes, settings, inputs):
    cls = save_base(project, tiny_model(name, decoder_start_token_id=0, **changes))
    train(project, cls, **settings)
    assert_merges(project, cls, **inputs)


@pytest.mark.parametrize("name", ["Dinov2", "DeiT", "Beit"])
def test_image_models_whose_layers_transformers_renames(project, name):
    cls = getattr(transformers, f"{name}ForImageClassification")
    train(project, save_base(project, cls(cls.config_class(**IMAGE))), target_modules="all-linear")
    assert_merges(project, cls, **PIXELS)


def test_gpt2_as_the_hub_has_it_with_no_prefix_in_its_names(project):
    cls = save_base(project, MODELS["gpt2"]())
    tensors = load_file(path := project.root / "base/model.safetensors")
    save_file({name.removeprefix("transformer."): each.clone() for name, each in tensors.items()}, path)
    train(project, cls, target_modules=["c_proj", "lm_head"])
    assert_merges(project, cls)


def test_pickles_on_both_sides_and_a_base_that_holds_its_tied_head(project):
    cls = save_base(project, model := MODELS["tied qwen3"]())
    train(project, cls, target_modules=["q_proj", "embed_tokens"])
    torch.save(model.state_dict(), project.root / "base/pytorch_model.bin")
    adapter = project.root / "src/adapter_model.safetensors"
    torch.save(load_file(adapter), adapter.with_suffix(".bin"))
    adapter.unlink()
    (project.root / "base/model.safetensors").unlink()
    assert_merges(project, cls)


def test_bf16_values_are_those_of_pefts_own_merge(project):
    torch.manual_seed(0)
    cls = save_base(project, tiny_model("LlamaForCausalLM", hidden_size=256).bfloat16())
    train(project, cls, target_modules="all-linear")
    project.build()
    expected = peft.PeftModel.from_pretrained(load_base(project, cls), project.root / "src").merge_and_unload()
    merged = load_file(project.root / "out/model.safetensors")
    ours, theirs = (torch.cat([each[name].flatten() for name in merged]) for each in (merged, expected.state_dict()))
    # PEFT's product in float32 has an error of its own, which now and then tips the rounding.
    assert (ours != theirs).float().mean() < 1e-3
    torch.testing.assert_close(ours, theirs, rtol=2**-7, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("LlamaForCausalLM", {"init_lora_weights": "pissa"}, 'init_lora_weights = "pissa"'),
        ("LlamaForCausalLM", {"init_lora_weights": "olora"}, 'init_lora_weights = "olora"'),
        ("LlamaForCausalLM", {"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ("LlamaForCausalLM", {"lora_bias": True}, "match no tensor of the base"),
        ("MixtralForCausalLM", {"target_parameters": ["experts.down_proj"]}, "target_parameters"),
        ("BertForMaskedLM", {"target_modules": ["word_embeddings"]}, "the output layer that is tied to it"),
        ("T5ForConditionalGeneration", {"target_modules": ["shared"]}, "which other layers share"),
        ("T5ForConditionalGeneration", {"target_modules": ["lm_head"]}, "match no tensor of the base"),
        ("Qwen3ForCausalLM", {"target_modules": ["lm_head"], "trainable_token_indices": [1]}, "the layer tied to it"),
    ],
)
def test_what_is_not_known_to_be_right_is_refused(project, name, settings, cause):
    train(project, save_base(project, tiny_model(name)), **{"target_modules": ["q_proj"], **settings})
    assert cause in failure(project)


def test_every_tied_language_model_is_recognised_and_only_an_lm_head_is_untied():
    for model_type, class_name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.items():
        ties = getattr(transformers, class_name)._tied_weights_keys or {}
        embeddings = {tied: source for tied, source in ties.items() if is_token_embedding(source)}
        assert HEAD not in ties or HEAD in embeddings, model_type
        for embedding in embeddings.values():
            assert not ties_to_lm_head(embedding, model_type) or list(ties) == [HEAD], model_type
