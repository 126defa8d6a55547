"""The spec for GGUF and ONNX files, which are released unchanged."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from releasebuild.checkpoints.config import read_config
from releasebuild.conventions.model_files import CONFIG
from releasebuild.conventions.weight_files import parse_name
from releasebuild.scaffold import sections
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.model import gates, inputs
from releasebuild.scaffold.model.candidates import Candidate
from releasebuild.scaffold.model.card import add_model_card
from releasebuild.scaffold.model.companions import find_documents, pop_card
from releasebuild.scaffold.tree import FileTree, common_folder, is_within


def find_exported(top: FileTree, scope: str) -> list[str]:
    """One part of a split GGUF file stands for all its parts."""
    found = {
        path: name for path in top.files if path.lower().endswith((".gguf", ".onnx")) and (name := parse_name(path))
    }
    wanted = {name for path, name in found.items() if is_within(path, scope)}
    return [path for path, name in found.items() if name in wanted]


def add_exported(
    draft: Draft, top: FileTree, paths: Sequence[str], checkpoints: Sequence[Candidate], data: Sequence[str]
) -> None:
    home, dist = common_folder(paths), top.free_path("dist")
    # optimum and transformers.js keep the graphs in `onnx/`, below the config and the tokenizer.
    above = top.having([CONFIG], posixpath.dirname(home))
    if posixpath.basename(home) == "onnx" and above and "model_type" in read_config(above[0]):
        home = posixpath.dirname(home)
    folder, output = top.enter(home), f"{dist}/model"
    companions = {posixpath.basename(file.name): file for file in find_documents(top, home)}
    card = pop_card(companions)
    template = None if card else sections.card_template(draft, top, "model")

    rivals = {*find_exported(top, ""), *data, *(path for each in checkpoints for path in each.paths)}.difference(paths)
    left_out = [name for name, file in folder.files.items() if file.spelled in rivals or name in inputs.OUTDATED]
    elsewhere = [
        path.removeprefix(f"{home}/") for path in (dist, *([card.name] if card else ())) if is_within(path, home)
    ]
    kept = sections.add_files(draft, "model", folder, [*left_out, *sections.forbidden(folder)], elsewhere)
    inputs.warn_of_unusual(draft, [name for name in kept.files if ".onnx" not in name.lower()])
    contents = inputs.with_companions(draft, kept, companions)

    draft.table("steps.weights", "The files as they are.", uses="copy", inputs=contents.entries, output=output)
    if card:
        sections.copy_card(draft, card, output)
    elif template:
        add_model_card(draft, template, contents.files, ["@weights"], output, None)
    if any(path.lower().endswith(".gguf") for path in paths):
        gates.add_model_check(draft, gates.without_card(output, card))
    gates.add_audit(draft, output, contents.files, card)
    sections.add_ending(draft, [output], output)
