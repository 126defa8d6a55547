"""What `model-check` looks for."""

GATES = ("model-check",)
FAMILIES = ("files", "names", "shapes", "missing", "values", "tokenizer", "references")
