"""The real git, untouched by the user's settings."""

import os
import subprocess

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
