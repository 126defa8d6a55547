"""Show what changed between two releases or two models: files, scores, settings, tensors and rows.

It exits 0 whether or not they differ.
"""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from releasebuild.api.errors import Message, StepError
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing, some
from releasebuild.cli.answer import Answer
from releasebuild.cli.arguments import not_empty
from releasebuild.cli.catalogue import registry_for
from releasebuild.diff import notes
from releasebuild.diff.changes import Changes
from releasebuild.diff.comparison import Comparer, Comparison
from releasebuild.formats.errors import FormatError
from releasebuild.spec.model import SpecFile

EXAMPLE = """
releasebuild diff v1.1.0
releasebuild diff downloads/model dist/model
releasebuild diff hf://acme/tiny-lm@v1.1.0 hf://acme/tiny-lm@v1.2.0 --markdown
releasebuild diff s3://data/reviews/1.0 dist/reviews --rows --key id
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help="a published URL, a folder, a git revision, a lock, a checksum list or a checkpoint")
    add("new", nargs="?", metavar="NEW", help="the same (default: the spec's lock as it is now)")
    add("--markdown", action="store_true", help="write release notes for users")
    add_row_arguments(parser)
    add("--select", metavar="KEY", help="the model's key in a checkpoint that holds more")


def add_row_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rows", action="store_true", help="compare the rows of tables and shards too")
    add("--key", type=not_empty, metavar="COLUMN", help="the column that identifies a row; implies --rows")


def run(args: argparse.Namespace) -> Answer:
    spec, rows = SpecFile.at(args.spec), args.rows or args.key is not None
    comparer = Comparer(spec, lambda: registry_for(args).local_plugins, args.select, args.markdown, rows, args.key)
    try:
        found = comparer.compare(args.old, args.new or spec.lock)
    except FormatError as error:
        raise StepError(str(error), hint=error.hint and error.hint.replace("select = ", "--select ")) from None
    if found.absent_rows:
        raise found.absent_rows
    lines = list(notes.markdown(found) if args.markdown else _lines(found, args.verbose))
    fields = _fields(found) | ({"markdown": "\n".join(lines)} if args.markdown else {})
    warnings = list(_warnings(found, asked=args.markdown or args.verbose))
    return Answer(fields, lines, warnings=warnings if warnings or found.are_models else None)


def _fields(found: Comparison) -> dict[str, Any]:
    fields = {"upload_bytes": found.files and found.files.upload_bytes}
    fields |= vars(found.tensors if found.are_models else found.files)
    # Strict JSON has no NaN, and a loss may be one.
    fields["values"] = json.loads(json.dumps([value._asdict() for value in found.values]), parse_constant=str)
    return fields if found.rows is None else {**fields, "rows": {name: vars(r) for name, r in found.rows.items()}}


def _lines(found: Comparison, verbose: bool) -> Iterator[str]:
    values = [f"{v.file}: {v.key} {notes.spelled(v.old)} to {notes.spelled(v.new)}" for v in found.values]
    values = values if verbose else some(values, 20)
    if found.are_models and found.tensors:
        changes = list(notes.tensor_lines(found.tensors))
        yield from (f"{kind:8}  {name}{detail and f': {detail}'}" for kind, name, detail in changes)
        yield from [*values, *_upload(found.files)]
        counts = {kind: len(getattr(found.tensors, kind)) for kind in notes.TENSOR_KINDS}
        yield notes.tally(counts, found.tensors.unchanged, "tensor")
    elif files := found.files:
        yield from [*files.release, *(f"{kind:7}  {path}" for kind, paths in _kinds(files).items() for path in paths)]
        yield from (f"step {step}: {reason}" for step, reasons in files.steps.items() for reason in reasons if verbose)
        yield from [*values, *_upload(files), notes.tally(_counts(files), files.unchanged, "file")]
    for split, rows in (found.rows or {}).items():
        yield f"{split}: {notes.tally(_counts(rows), rows.unchanged, 'row')}{notes.equal_files(rows.uncounted_files)}"
        for kind, keys in _kinds(rows).items():
            yield from (f"  {kind:7}  {key}" for key in (keys if verbose else some(keys, 20)))
        if not verbose and max(_counts(rows).values()) > 20:
            yield "  -v lists them all"


def _kinds(changes: object) -> Mapping[str, Sequence[str]]:
    return {kind: getattr(changes, kind) for kind in ("added", "removed", "changed")}


def _counts(changes: object) -> dict[str, int]:
    return {kind: len(names) for kind, names in _kinds(changes).items()}


def _upload(changes: Changes | None) -> list[str]:
    if not changes or not (count := len(changes.added) + len(changes.changed)) or changes.upload_bytes is None:
        return []
    return [f"{format_size(changes.upload_bytes)} to upload, in {counted(count, 'file')}"]


def _warnings(found: Comparison, *, asked: bool) -> Iterator[Message]:
    if found.tensors and found.tensors.digest_only:
        count = counted(found.tensors.digest_only, "tensor")
        hint = "shapes and dtypes are in the headers of the shards beside a manifest"
        yield Message(f"compared {count} by digest alone, so a new shape may not show", hint=hint)
    if found.unread and asked:
        hint = "give the folder or the URL of each release"
        yield Message(f"cannot look into {listing(found.unread, 5)}: one version is not on this machine", hint=hint)
