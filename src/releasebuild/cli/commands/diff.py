"""Show what changed between two releases, file by file, or between two models, tensor by tensor.

It exits 0 whether or not they differ.
"""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence

from releasebuild.api.errors import InvalidError, Message, StepError
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, some
from releasebuild.cli.answer import Answer
from releasebuild.diff.changes import Changes, compare
from releasebuild.diff.models import Model, is_model, read_model
from releasebuild.diff.records import is_revision, read_file, read_record
from releasebuild.diff.tensors import compare_tensors
from releasebuild.formats.errors import FormatError
from releasebuild.spec.model import SpecFile

EXAMPLE = """
releasebuild diff v1.1.0
releasebuild diff downloads/SHA256SUMS dist/SHA256SUMS
releasebuild diff downloads/model dist/model
"""


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = "a lock, a checksum file or a git revision of the spec's lock; or a model's folder, checkpoint or manifest"
    parser.add_argument("old", metavar="OLD", help=kinds)
    parser.add_argument("new", nargs="?", metavar="NEW", help="the same (default: the spec's lock as it is now)")
    parser.add_argument("--select", metavar="KEY", help="the model's key in a checkpoint that holds more")


def run(args: argparse.Namespace) -> Answer:
    spec = SpecFile.at(args.spec)
    sides = [text for text in (args.old, args.new) if text is not None]
    models = [text for text in sides if not is_revision(text, spec) and is_model(text)]
    if len(models) == 2:
        try:
            return _models(*(read_model(path, args.select) for path in models))
        except FormatError as error:
            raise StepError(str(error), hint=error.hint and error.hint.replace("select = ", "--select ")) from None
    if lone := [path for path in models if not os.path.isdir(path)]:
        for text in sides:
            if not os.path.exists(text):
                read_record(text, spec)  # which says so, if it is only misspelt
        hint = "give a model's folder, checkpoint or manifest as the other side"
        raise InvalidError(Message("is a model, and can only be compared with another", lone[0], hint=hint))
    old = read_record(args.old, spec)
    changes = compare(old, read_file(spec.lock) if args.new is None else read_record(args.new, spec), spec.root)
    files = {"added": changes.added, "removed": changes.removed, "changed": changes.changed}
    lines = [*changes.release, *(f"{kind:7}  {path}" for kind, paths in files.items() for path in paths)]
    for step, reasons in changes.steps.items():
        lines += [f"step {step}: {reason}" for reason in some(reasons, sys.maxsize if args.verbose else 10)]
    return Answer(vars(changes), [*lines, *_upload(changes), _tally(files, changes.unchanged, "file")])


def _models(old: Model, new: Model) -> Answer:
    changes = compare_tensors(old, new)
    files = compare(old.files, new.files) if old.files and new.files else None
    tensors = {
        "added": changes.added,
        "removed": changes.removed,
        "reshaped": [f"{name}: {list(was)} to {list(now)}" for name, (was, now) in changes.shapes.items()],
        "recast": [f"{name}: {was} to {now}" for name, (was, now) in changes.dtypes.items()],
        "changed": changes.changed,
    }
    lines = [f"{kind:8}  {name}" for kind, names in tensors.items() for name in names]
    lines += [*(_upload(files) if files else ()), _tally(tensors, changes.unchanged, "tensor")]
    warnings = []
    if changes.digest_only:
        message = f"compared {counted(changes.digest_only, 'tensor')} by digest alone, so a new shape may not show"
        warnings.append(Message(message, hint="shapes and dtypes are in the headers of the shards beside a manifest"))
    return Answer({**vars(changes), "upload_bytes": files and files.upload_bytes}, lines, warnings=warnings)


def _upload(changes: Changes) -> list[str]:
    if not (count := len(changes.added) + len(changes.changed)) or changes.upload_bytes is None:
        return []
    return [f"{format_size(changes.upload_bytes)} to upload, in {counted(count, 'file')}"]


def _tally(kinds: Mapping[str, Sequence[str]], unchanged: int, noun: str) -> str:
    counts = [f"{len(names):,} {kind}" for kind, names in kinds.items() if names]
    return ", ".join([*counts, f"{counted(unchanged, noun)} unchanged"])
