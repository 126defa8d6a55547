"""Runs the child process on links to the inputs, unless the lock knows its answer."""

import codecs
import json
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

import releasebuild.api as rb
from releasebuild import loaders
from releasebuild.checks.gate import Found, find
from releasebuild.checks.loading.gate import LoaderGate
from releasebuild.checks.loading.rules import Answers
from releasebuild.conventions.cards import CARD, card_start, loader_fields
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.formats.text.credentials import mask_credentials
from releasebuild.formats.text.front_matter import read_front_matter
from releasebuild.loaders.protocol import Request, Result

_FOLDER_OPTIONS = ("base_model", "reference")
_NEVER_LOADED = (CARD, checksums.NAME)
"""They change with every fix to the card."""


def ask(ctx: rb.Context, gate: LoaderGate, python: str | None) -> list[Found]:
    """The child sees no more of a card than the answer is kept under. So a fix to its text needs no other file."""
    folders = {"release": ctx.inputs} | {key: ctx.options[key] for key in _FOLDER_OPTIONS if key in ctx.options}
    trees = {key: _tree(files) for key, files in folders.items()}
    path, first = next(iter(trees["release"].items()))
    top = os.path.join(first.spelled, *[".."] * len(Path(path).parts))
    card = _loader_card(trees["release"].get(CARD))
    for key, tree in trees.items():
        trees[key] = {path: file for path, file in tree.items() if os.path.basename(path) not in _NEVER_LOADED}
    if isinstance(card, rb.InputFile):
        trees["release"][CARD] = card

    def read(items: Sequence[object]) -> list[list[Found]]:
        with tempfile.TemporaryDirectory(prefix=f"{gate.name}-") as scratch:
            for key, tree in trees.items():
                _link(tree, Path(scratch, key))
            if isinstance(card, str):
                Path(scratch, "release", CARD).write_text(card)
            options = {**gate.request(ctx), **{key: os.path.join(scratch, key) for key in trees}}
            results = _run(ctx, gate.module, Path(scratch), options)
        results = [each._replace(folder=os.path.normpath(os.path.join(top, each.folder))) for each in results]
        # Notes depend on what this machine has installed, so they stay out of the lock.
        for result in results:
            if result.name == "note":
                ctx.info(f"{result.folder}: {result.message}")
        if failure := next((result for result in results if result.name is None), None):
            raise rb.StepError(failure.message, file=failure.folder, hint=failure.hint)
        found = find(gate.rules(ctx), Answers(results, ctx.options.get("allow_weights", ())))
        return [[each for each in found if each.rule not in ctx.options["ignore"]]]

    if len(base := trees.get("base_model", {})) == 1 and not next(iter(base)).endswith(".json"):
        raise rb.StepError("base_model is not a folder", hint="download the base model, and give its folder")
    item = {**ctx.options, **trees, "python": python, "card": card}
    return [Found(*fields) for fields in ctx.learn(gate.module, [item], read)[0]]


def _tree(files: Sequence[rb.InputFile]) -> dict[str, rb.InputFile]:
    """By their paths from the folder that holds them all."""
    top = os.path.commonpath([os.path.dirname(file.place) for file in files])
    return {os.path.relpath(file.place, top): file for file in files}


def _loader_card(card: rb.InputFile | None) -> str | rb.InputFile | None:
    """A card with only the fields that `datasets` reads, if there are any. One that it may misread is given whole."""
    if card is None:
        return None
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(card_start(card))
        fields = loader_fields(read_front_matter(text.replace("\r\n", "\n")))
    except (FormatError, UnicodeDecodeError):
        return card
    return f"---\n{yaml.safe_dump(fields, sort_keys=False)}---\n" if fields else None


def _link(tree: Mapping[str, rb.InputFile], folder: Path) -> None:
    """The loader must see the inputs alone: a file that only lies beside them would not be released."""
    folder.mkdir()
    for path, file in tree.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).symlink_to(file.location)


def child_command(module: str, scratch: Path, options: Mapping[str, Any]) -> tuple[list[str], dict[str, str]]:
    """The arguments and the variables that make the child examine `scratch/release`."""
    (scratch / "request.json").write_text(json.dumps({key: options[key] for key in Request._fields if key in options}))
    env = {
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        # What an earlier load left in the user's caches could stand in for a file that is missing now.
        "HF_MODULES_CACHE": str(scratch / "modules"),
        "HF_DATASETS_CACHE": str(scratch / "datasets"),
    }
    script = os.path.join(loaders.__path__[0], "main.py")
    return [options.get("python", sys.executable), script, module, str(scratch)], env


def child_results(scratch: Path) -> list[Result]:
    """Raises OSError if the child wrote none."""
    results = (Result(*fields) for fields in json.loads((scratch / "results.json").read_bytes()))
    # A library's error may quote a row of the data.
    return [each._replace(message=mask_credentials(each.message.replace(f"{scratch}/", ""))) for each in results]


def _run(ctx: rb.Context, module: str, scratch: Path, options: Mapping[str, Any]) -> list[Result]:
    arguments, env = child_command(module, scratch, options)
    with rb.blame(arguments[0], OSError):
        ended = ctx.execute(arguments, env)
    with suppress(OSError):
        if not ended.returncode:
            return child_results(scratch)
    output = mask_credentials(ended.stdout)
    raise rb.StepError(f"the loader ended early, with code {ended.returncode}\n{output}".rstrip())
