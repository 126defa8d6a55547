"""What a trainer leaves beside the weights in order to resume, and no release should hold."""

TRAINING_STATE: tuple[str, ...] = (
    "checkpoint-*/",
    "global_step*/",
    "runs/",
    "wandb/",
    "optimizer.*",
    "scheduler.*",
    "scaler.pt",
    "rng_state*",
    "trainer_state.json",
    "training_args.bin",
)
"""Patterns as in `.gitignore`."""
