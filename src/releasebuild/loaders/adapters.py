"""Loads a PEFT adapter onto its base model."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from releasebuild.loaders.models import check_companions, in_loading_info, load_as, load_model, variants
from releasebuild.loaders.protocol import Request, Result

_TASKS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "FEATURE_EXTRACTION": "AutoModel",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}
_CLASSIFIER = re.compile(r"base_model\.model\.(score|classifier)(\.out_proj)?\.weight")


def check_adapter(folder: Path, request: Request) -> Iterator[Result]:
    import peft

    config = peft.PeftConfig.from_pretrained(str(folder))
    if not any((folder / f"adapter_model.{suffix}").exists() for suffix in ("safetensors", "bin")):
        raise FileNotFoundError("there is no adapter_model.safetensors")
    if not (weights := peft.load_peft_weights(str(folder), device="cpu")):
        raise ValueError("the adapter holds no weights")
    if (folder / "tokenizer_config.json").exists():
        yield from check_companions(folder, request)
    if request.base_model is None:
        yield Result("note", "not checked: whether the adapter fits its model, as base_model is not set")
        return
    base = load_base(folder, config, weights, request)
    model = peft.get_peft_model(base, config, low_cpu_mem_usage=True)
    loaded = model.load_adapter(str(folder), "default", torch_device="cpu", low_cpu_mem_usage=True)
    yield from in_loading_info("the adapter", loaded._asdict())
    yield Result("note", f"loaded the adapter onto {type(base).__name__}")


def load_base(adapter: Path, config: Any, weights: Mapping[str, Any], request: Request, **options: Any) -> Any:
    """Of the class that AutoPeftModel chooses. An adapter may bring a head of its own, so the base is not judged."""
    import transformers

    base = Path(str(request.base_model))
    variant = (variants(base) or [None])[0]
    name = _TASKS.get(config.task_type) or (config.auto_mapping or {}).get("base_model_class", "")
    if cls := getattr(transformers, name, None):
        heads = [len(tensor) for name, tensor in weights.items() if _CLASSIFIER.fullmatch(name)]
        model, _ = load_as(cls, base, request, variant, **options, **({"num_labels": heads[0]} if heads else {}))
    else:
        model, _ = load_model(base, request, variant, **options)
    _make_room_for_tokens(model, adapter, request)
    return model


def _make_room_for_tokens(base: Any, adapter: Path, request: Request) -> None:
    """As AutoPeftModel does for an adapter that was trained with added tokens."""
    import transformers

    if (adapter / "tokenizer_config.json").exists():
        tokens = len(transformers.AutoTokenizer.from_pretrained(adapter, trust_remote_code=request.trust_remote_code))
        if tokens > len(base.get_input_embeddings().weight):
            base.resize_token_embeddings(tokens, mean_resizing=False)
