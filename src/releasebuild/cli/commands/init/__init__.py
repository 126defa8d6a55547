"""Look at the folder and write a spec that builds. It never overwrites one.

It knows a checkpoint, a Hub-style model, a training run and tar shards. Other files go into an archive.
"""

import argparse
import os
import shlex

from releasebuild.api.errors import InvalidError, Message
from releasebuild.cli.answer import Answer
from releasebuild.cli.commands.init.choice import draft_spec
from releasebuild.spec.model import SpecFile

EXAMPLE = """
releasebuild init && releasebuild
releasebuild init --set name=tiny-lm --set version=1.0.0
"""

_KINDS = {"model": "a model", "dataset": "a dataset of shards", "archive": "an archive of the files"}


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options of its own."""


def run(args: argparse.Namespace) -> Answer:
    spec = SpecFile.at(args.spec)
    if os.path.lexists(spec.location):
        raise InvalidError(Message("already exists", spec.shown, hint="edit it, or write another with -f"))
    if unknown := sorted(args.vars.keys() - {"name", "version"}):
        raise InvalidError(Message(f"--set {unknown[0]}: init takes only name and version"))
    kind, draft = draft_spec(spec, args.vars)
    with open(spec.location, "x", encoding="utf-8") as file:
        file.write(draft.text)
    command = shlex.join(["releasebuild", *(["-f", spec.shown] if args.file else [])])
    lines = [] if args.quiet else [f"wrote {spec.shown}, for {_KINDS[kind]}; build it with: {command}"]
    warnings = [Message(doubt) for doubt in draft.doubts]
    return Answer({"spec": spec.shown, "kind": kind}, lines, warnings=warnings)
