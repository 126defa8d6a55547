"""Show what changed between two releases, each a lock, a checksum file or a git revision.

It exits 0 whether or not they differ.
"""

import argparse
import sys

from releasebuild.api.wording import counted, some
from releasebuild.cli.answer import Answer
from releasebuild.diff.changes import compare
from releasebuild.diff.records import read_file, read_record
from releasebuild.spec.model import SpecFile

EXAMPLE = """
releasebuild diff v1.1.0
releasebuild diff downloads/SHA256SUMS dist/SHA256SUMS
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a lock, a checksum file, or a git revision of the spec's lock")
    parser.add_argument("new", nargs="?", metavar="NEW", help="the same (default: the spec's lock as it is now)")


def run(args: argparse.Namespace) -> Answer:
    spec = SpecFile.at(args.spec)
    old = read_record(args.old, spec)
    changes = compare(old, read_file(spec.lock) if args.new is None else read_record(args.new, spec))
    files = {"added": changes.added, "removed": changes.removed, "changed": changes.changed}
    lines = [*changes.release, *(f"{kind:7}  {path}" for kind, paths in files.items() for path in paths)]
    for step, reasons in changes.steps.items():
        lines += [f"step {step}: {reason}" for reason in some(reasons, sys.maxsize if args.verbose else 10)]
    tally = [f"{len(paths):,} {kind}" for kind, paths in files.items() if paths]
    lines.append(", ".join([*tally, f"{counted(changes.unchanged, 'file')} unchanged"]))
    return Answer(vars(changes), lines)
