"""What a trainer leaves beside the weights in order to resume, and no release should hold.

The patterns are those of `.gitignore`. `init`, the weights steps and `release-check` all go by them.
"""

import releasebuild.api as rb

_CODE = ("py", "pyi", "pyx", "ipynb", "sh", "c", "cc", "cpp", "cu", "cuh", "h", "hpp", "rs", "go", "java", "js", "ts")
_DOCUMENTS = ("md", "mdx", "rst", "txt", "tex", "pdf", "html", "yaml", "yml", "toml")

ACCELERATE_STATE = (
    "random_states_*.pkl",
    "custom_checkpoint_*.pkl",
    "sampler.bin",
    "sampler_[0-9]*.bin",
    "dl_state_dict*.bin",
)
"""These mark a folder that accelerate's `save_state` wrote."""

STATE_FILES = (
    *ACCELERATE_STATE,
    "optimizer.*",
    "optimizer_[0-9]*.bin",
    "optim_[0-9]*.pt",
    "optim_state*.pt",
    "scheduler.*",
    "scheduler_[0-9]*.bin",
    "scaler.pt",
    "rng_state*",
    "trainer_state.json",
    "training_args.bin",
    "**/*.ckpt/meta.pt",
    *(f"!*.{suffix}" for suffix in (*_CODE, *_DOCUMENTS)),
)
"""`scheduler.py` is no state."""

STATE_FOLDERS = ("checkpoint-*/", "global_step*/", "wandb/")
"""All that these hold is state."""

TRAINING_STATE = (*STATE_FOLDERS, "runs/", *STATE_FILES)
"""In a model's folder, `runs/` holds TensorBoard's logs. In a project, it may hold the model itself."""


def outermost_folder(name: str, patterns: rb.Patterns) -> str | None:
    """The first folder on the way to a file that the patterns match, which stands for all that it holds."""
    folders = (name[:index] for index, character in enumerate(name) if character == "/")
    return next((folder for folder in folders if patterns.matches(folder, folder=True)), None)
