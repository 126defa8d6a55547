"""What `model-check` looks for."""

GATES = ("model-check",)
FAMILIES = ("files", "names", "tensors", "claims", "tokenizer", "references", "base_model")
