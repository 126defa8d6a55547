"""Look at the folder and write a spec that builds. It never overwrites one.

It knows a checkpoint, a Hub-style model, a training run and tar shards. Other files go into an archive.
"""

import argparse
import os
import re
import shlex
from collections.abc import Mapping

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.cli.answer import Answer
from releasebuild.cli.commands.init.archive import add_archive
from releasebuild.cli.commands.init.dataset.shards import add_dataset, find_shards
from releasebuild.cli.commands.init.draft import Draft
from releasebuild.cli.commands.init.folder import Folder
from releasebuild.cli.commands.init.model.checkpoints import find_candidates
from releasebuild.cli.commands.init.model.steps import add_model, is_convertible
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
    kind, draft = _draft_spec(spec, args.vars)
    with open(spec.location, "x", encoding="utf-8") as file:
        file.write(draft.text)
    command = shlex.join(["releasebuild", *(["-f", spec.shown] if args.file else [])])
    lines = [] if args.quiet else [f"wrote {spec.shown}, for {_KINDS[kind]}; build it with: {command}"]
    warnings = [Message(doubt) for doubt in draft.doubts]
    return Answer({"spec": spec.shown, "kind": kind}, lines, warnings=warnings)


def _draft_spec(spec: SpecFile, release: Mapping[str, str]) -> tuple[str, Draft]:
    """The kind of release, and its spec. `release` overrides the name and the version."""
    top = Folder.around(spec)
    if not top.files:
        hint = "run it in the folder that holds the checkpoint, the shards or the files"
        raise ReleaseError(Message("there is no file here to release", hint=hint))
    draft = Draft()
    draft.comment("`releasebuild` builds what is out of date. Commit this file, and the lock that the build writes.")
    name = re.sub(r"[^\w.-]+", "-", os.path.basename(spec.root)).strip("-.") or "release"
    draft.table("release", **{"name": name, "version": "0.1.0", **release})

    candidates = find_candidates(top)
    checkpoints = {file.name for candidate in candidates for file in candidate.source.files.values()}
    shards = find_shards(top, checkpoints)
    mostly_shards = sum(shard.size for shard in shards) > max((each.size for each in candidates), default=0)
    if not mostly_shards and (chosen := next(filter(is_convertible, candidates), None)):
        if shards:
            draft.doubt(f"there are shards too, such as {shards[0].name}, but this spec releases the model")
        add_model(draft, top, chosen, candidates)
        return "model", draft
    if shards:
        if candidates:
            draft.doubt(f"there is a checkpoint too, {candidates[0].path}, but this spec releases the shards")
        add_dataset(draft, top, shards)
        return "dataset", draft
    add_archive(draft, top, {candidate.source.name for candidate in candidates if candidate.is_torch})
    return "archive", draft
