"""What a trainer leaves beside the weights in order to resume, and no release should hold."""

import releasebuild.api as rb

_CODE = ("py", "pyi", "pyx", "ipynb", "sh", "c", "cc", "cpp", "cu", "cuh", "h", "hpp", "rs", "go", "java", "js", "ts")
_DOCUMENTS = ("md", "mdx", "rst", "txt", "tex", "pdf", "html", "yaml", "yml", "toml")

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
    *(f"!*.{suffix}" for suffix in (*_CODE, *_DOCUMENTS)),
)
"""Patterns as in `.gitignore`. So `scheduler.py` is no state, but all that a `checkpoint-500/` holds is."""


def outermost_folder(name: str, patterns: rb.Patterns) -> str | None:
    """The first folder on the way to a file that the patterns match, which stands for all that it holds."""
    folders = (name[:index] for index, character in enumerate(name) if character == "/")
    return next((folder for folder in folders if patterns.matches(folder, folder=True)), None)
