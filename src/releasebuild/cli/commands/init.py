"""Look at the folder and write a spec for what it holds. It never overwrites a file.

It knows checkpoints, models and training runs, and datasets of shards, tables or class folders. Other files go into an
archive.
"""

import argparse
import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Collection

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.api.wording import listing
from releasebuild.checkpoints.options import PRECISIONS
from releasebuild.cli.answer import Answer
from releasebuild.scaffold import sections
from releasebuild.scaffold.archive import add_archive
from releasebuild.scaffold.dataset.layout import find_data, is_shard_or_table
from releasebuild.scaffold.dataset.steps import add_dataset
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.folder import FileTree, is_within
from releasebuild.scaffold.model.candidates import find_candidates, is_named_as_weights
from releasebuild.scaffold.model.companions import refuse_model_without_weights
from releasebuild.scaffold.model.steps import add_model
from releasebuild.spec.model import SpecFile

EXAMPLE = """
releasebuild init && releasebuild
releasebuild init --set name=tiny-lm --set version=1.0.0
releasebuild init runs/42/checkpoint-500 --dtype bf16
"""

_MOST_ON_A_LINE = 200
_KINDS = {"model": "a model", "dataset": "a dataset", "archive": "an archive of the files"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", metavar="PATH", help="the checkpoint or the data to release, if the folder holds several")
    add("--dtype", type=_precision, metavar="DTYPE", help="cast the weights to bf16, fp16 or fp32")


def run(args: argparse.Namespace) -> Answer:
    spec = SpecFile.at(args.spec)
    if os.path.lexists(spec.location):
        raise InvalidError(Message("already exists", spec.shown, hint="edit it, or write another with -f"))
    if unknown := sorted(args.vars.keys() - {"name", "version"}):
        raise InvalidError(Message(f"--set {unknown[0]}: init takes only name and version"))
    top, draft = FileTree.around(spec), Draft()
    draft.comment("`releasebuild` builds what is out of date. Commit this file, and the lock that the build writes.")
    name = re.sub(r"[^\w.-]+", "-", os.path.basename(spec.root)).strip("-.") or "release"
    draft.table("release", **{"name": name, "version": "0.1.0", **args.vars})
    kind = _add_steps(draft, top, _scope(top, args.path), args.dtype)
    for path, text in {**draft.templates, top.spec: draft.text}.items():
        with open(os.path.join(spec.root, path), "x", encoding="utf-8") as file:
            file.write(text)

    left_out = sorted({*top.files, *top.hidden, *top.skipped} - draft.used)
    command = shlex.join(["releasebuild", *(["-f", spec.shown] if args.file else [])])
    written = " and ".join([spec.shown, *draft.templates])
    lines = [*_not_released(left_out, draft.used), *draft.tips]
    lines.append(f"wrote {written}, for {_KINDS[kind]}; build it with: {command}")
    fields = {"spec": spec.shown, "kind": kind, "templates": list(draft.templates), "left_out": left_out}
    return Answer(fields, [] if args.quiet else lines, warnings=draft.warnings)


def _not_released(left_out: Collection[str], used: Collection[str]) -> list[str]:
    """A line for each folder."""
    folders = defaultdict(list)
    for path in sections.by_folder(left_out, used):
        folders[posixpath.dirname(path)].append(path)
    return [f"not released: {listing(paths, _MOST_ON_A_LINE)}" for _, paths in sorted(folders.items())]


def _precision(text: str) -> str:
    if text.lower() not in PRECISIONS:
        raise argparse.ArgumentTypeError(f"{text!r} is not bf16, fp16 or fp32")
    return PRECISIONS[text.lower()].variant


def _scope(top: FileTree, path: str | None) -> str:
    """The file or folder in which to look, from the spec's folder. Empty for all of it."""
    if path is None:
        return ""
    scope = os.path.relpath(os.path.abspath(path), top.root)
    if not os.path.lexists(path):
        raise InvalidError(Message("does not exist", path))
    if scope.partition("/")[0] == "..":
        raise InvalidError(Message("lies outside the spec's folder", path, hint="link to it from that folder"))
    return "" if scope == "." else scope


def _add_steps(draft: Draft, top: FileTree, scope: str, dtype: str | None) -> str:
    """Returns the kind of release."""
    everywhere = find_candidates(top)
    candidates = [candidate for candidate in everywhere if candidate.lies_in(scope)]
    data = find_data(top, scope, everywhere)
    if candidates or not data:
        top.require_readable(lambda path: is_within(path, scope) and is_named_as_weights(path))
    if candidates and not (data and data.outweighs(candidates)):
        if data:
            draft.warn(f"this spec releases the model, and not data such as {data.files[0]}. {sections.PICK}")
        add_model(draft, top, candidates, everywhere, dtype)
        return "model"
    if dtype:
        raise InvalidError(Message("--dtype is for a model, and there is none to release here"))
    if data:
        if candidates:
            draft.warn(f"this spec releases the data, and not the checkpoint {candidates[0].path}. {sections.PICK}")
        add_dataset(draft, top, data, [candidate for candidate in everywhere if candidate.is_model])
        return "dataset"
    if scope:
        raise ReleaseError(Message("holds neither a checkpoint nor a dataset that init knows", scope))
    top.require_readable(is_shard_or_table)
    if not top.files:
        hint = "run it in the folder that holds the checkpoint, the data or the files"
        raise ReleaseError(Message("there is no file here to release", hint=hint))
    refuse_model_without_weights(top)
    add_archive(draft, top)
    return "archive"
