"""The files that go with a model's weights. A name with `*` is a pattern."""

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
ADAPTER_CONFIG = "adapter_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
PIPELINE_INDEX = "model_index.json"

SUBFOLDER_INDEXES = (PIPELINE_INDEX, "modular_model_index.json", "modules.json")
"""With one of these, diffusers or sentence-transformers loads the parts of a model from subfolders."""

VOCABULARIES = (
    *("tokenizer.json", "tokenizer.*.json", "tokenizer.model*", "tekken*.json", "*.tiktoken"),
    *("vocab*.json", "vocab*.txt", "*.model", "*.spm", "*.tokenizer", "byte_maps.json"),
)
TOKENIZER_FILES = (TOKENIZER_CONFIG, *VOCABULARIES)
"""Any of these shows that a folder has a tokenizer."""
TOKENIZER_EXTRAS = ("merges.txt", "bpe.codes", "dict.txt", "normalizer.json", "*_tokens*.json")
"""These belong to the tokenizer beside them."""

CHAT_TEMPLATE_FILES = ("chat_template.*",)
CHAT_TEMPLATE_FOLDER = "additional_chat_templates"
"""Holds the named templates of the tokenizer or processor beside it."""

PROCESSOR_FILES = ("*processor_config.json",)
MODEL_CODE = ("modeling_*.py", "configuration_*.py", "tokenization_*.py", "*processing_*.py")
