"""A LoRA adapter and its base, as one source of weights."""
