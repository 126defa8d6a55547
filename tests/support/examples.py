"""The examples in `specs/` that make their own data."""

import subprocess
import sys
from pathlib import Path

SPECS = Path(__file__).parents[2] / "specs"


def prepare(project, example):
    """Copy what is committed of it, and not what a build in its folder has left."""
    ignored = (SPECS / example / ".gitignore").read_text().replace("/", "").split()
    for file in (SPECS / example).iterdir():
        if file.is_file() and file.name not in ignored:
            project.write(file.name, file.read_bytes())
    subprocess.run([sys.executable, "make_data.py"], cwd=project.root, check=True)
