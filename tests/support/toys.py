"""Specs over the toy steps, and ways to look at what a build left."""

import json
import os
import textwrap
import time
from pathlib import Path

TOY_STEPS = Path(__file__).with_name("toy_steps.py")


def toy_spec(project, text):
    project.write(".plugins/toy.py", TOY_STEPS.read_bytes())
    project.spec('plugins = ".plugins/toy.py"\n' + textwrap.dedent(text))


def write_all(project, *paths):
    for path in paths:
        project.write(path, os.fsencode(path))


def replace_in(project, path, old, new):
    text = project.read(path).decode()
    assert old in text
    project.write(path, text.replace(old, new))


def lock(project):
    return json.loads(project.read("release.lock"))


def contents(project, folder="dist"):
    """Every file below a folder, staging included."""
    return {name: project.read(f"{folder}/{name}") for name in project.files(folder)}


def visible(files):
    return {name: content for name, content in files.items() if ".releasebuild" not in name}


def items_ran(run, step):
    [note] = [note for note in run.json["steps"][step]["notes"] if note.endswith("items ran")]
    return int(note.split()[0])


def until(condition, seconds=60):
    """Wait for something that another process does."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def learning_spec(project, text):
    """With the toy steps, and those that need few bytes."""
    project.write(".plugins/toy.py", TOY_STEPS.read_bytes())
    project.write(".plugins/learning.py", TOY_STEPS.with_name("learning_steps.py").read_bytes())
    project.spec('plugins = [".plugins/toy.py", ".plugins/learning.py"]\n' + textwrap.dedent(text))


def append(project, path, text):
    project.write(path, project.read(path).decode() + "\n" + textwrap.dedent(text))
