"""What `model-check` looks for."""

GATES = ("model-check",)
FAMILIES: tuple[str, ...] = ()
