"""Look at the folder and write a spec for what it holds. It never overwrites a file.

It knows checkpoints, models and training runs, and datasets of shards, tables or class folders. Other files go into an
archive.
"""

import argparse
import os
import posixpath
import shlex
from collections import defaultdict

from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import listing
from releasebuild.cli.answer import Answer
from releasebuild.conventions.tensor_names import PRECISIONS
from releasebuild.engine.files.selector import Selector
from releasebuild.engine.files.walk import walk
from releasebuild.engine.lock.reader import read_lock
from releasebuild.scaffold.draft import pattern
from releasebuild.scaffold.release import draft_release
from releasebuild.scaffold.tree import FileTree, environments_in, summarise_paths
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
    top = _list_files(spec)
    kind, draft = draft_release(top, _scope(spec.root, args.path), args.dtype, args.vars)
    for path, text in {**draft.templates, top.spec: draft.text}.items():
        with open(os.path.join(spec.root, path), "x", encoding="utf-8") as file:
            file.write(text)

    left_out = sorted({*top.files, *top.hidden, *top.skipped} - draft.used)
    by_folder = defaultdict(list)
    for path in summarise_paths(left_out, draft.used):
        by_folder[posixpath.dirname(path)].append(path)
    lines = [f"not released: {listing(paths, _MOST_ON_A_LINE)}" for _, paths in sorted(by_folder.items())]
    command = shlex.join(["releasebuild", *(["-f", spec.shown] if args.file else [])])
    written = " and ".join([spec.shown, *draft.templates])
    lines += [*draft.tips, f"wrote {written}, for {_KINDS[kind]}; build it with: {command}"]
    fields = {"spec": spec.shown, "kind": kind, "templates": list(draft.templates), "left_out": left_out}
    return Answer(fields, [] if args.quiet else lines, warnings=draft.warnings)


def _precision(text: str) -> str:
    if text.lower() not in PRECISIONS:
        raise argparse.ArgumentTypeError(f"{text!r} is not bf16, fp16 or fp32")
    return PRECISIONS[text.lower()].variant


def _scope(root: str, path: str | None) -> str:
    """The file or folder in which to look, from the spec's folder. Empty for all of it."""
    if path is None:
        return ""
    scope = os.path.relpath(os.path.abspath(path), root)
    if not os.path.lexists(path):
        raise InvalidError(Message("does not exist", path))
    if scope.partition("/")[0] == "..":
        raise InvalidError(Message("lies outside the spec's folder", path, hint="link to it from that folder"))
    return "" if scope == "." else scope


def _list_files(spec: SpecFile) -> FileTree:
    """The files that a build would find, less those that an earlier build wrote."""
    environments = environments_in(spec.root)
    found = walk(spec.root, Selector(".", "", None, Patterns(map(pattern, environments)), hidden=False))
    lock = read_lock(spec.lock)
    built = {*lock.outputs, *(leftover.path for leftover in lock.leftovers)}
    files = {
        path: InputFile(path, path, os.path.join(spec.root, path), stamp.size, executable)
        for path, _, stamp, executable in sorted(found.files)
        if path not in built
    }
    faults = dict(sorted(found.faults))
    skipped = sorted([*environments, *faults])
    return FileTree(spec.root, "", files, skipped, faults, found.hidden, os.path.basename(spec.location))
