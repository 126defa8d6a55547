"""What `model-check` looks for."""

GATES = ("model-check",)
FAMILIES = (
    *("files", "names", "shapes", "missing", "values", "claims"),
    *("tokenizer", "chat", "references", "base_model", "gguf"),
)
