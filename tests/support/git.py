"""The real git, untouched by the user's settings."""

import os
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]

ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}


def git(folder, *arguments):
    done = subprocess.run(["git", "-C", folder, *arguments], env={**os.environ, **ENV}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def commit(folder, *paths, tag=None):
    """Commit these paths, in a new repository if there is none."""
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--", *paths)
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Release")
    if tag:
        git(folder, "tag", tag)


def publish(folder, tag=None):
    """Make the folder a repository from which releasebuild can be installed, as it is now and not as last committed."""
    shutil.copytree(CHECKOUT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore", ".pre-commit-hooks.yaml"):
        shutil.copy(CHECKOUT / name, folder)
    commit(folder, ".", tag=tag)
