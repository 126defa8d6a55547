"""Build what is out of date: every step, or those named and their predecessors."""

import argparse

from releasebuild.cli import reporters
from releasebuild.cli.answer import Answer
from releasebuild.cli.arguments import positive
from releasebuild.engine.build import build

EXAMPLE = """
releasebuild --set run=runs/43
releasebuild build -n -v bundle
releasebuild --from 1.0.0
"""

_SWITCHES = {
    "keep_going": (["-k", "--keep-going"], "after a failure, go on with the steps that do not depend on it"),
    "dry_run": (["-n", "--dry-run"], "say what would run and why; with -v, on which files"),
    "always": (["-B", "--always"], "rerun every step, and every item in it"),
    "force": (["--force"], "replace files that no step wrote, and delete obsolete outputs that were modified"),
    "rehash": (["--rehash"], "distrust the cached digests, and read every file"),
    "strict": (["--strict"], "make warnings failures"),
    "locked": (["--locked"], "do not change the lock; if a new output differs from it, keep the old one and exit 3"),
    "allow_missing": (["--allow-missing"], "trust the lock for absent files, and list them"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("steps", nargs="*", metavar="STEP", help="the steps to build (default: all)")
    parser.add_argument("-j", "--jobs", type=positive, metavar="N", help="how much runs at once (default: the cores)")
    for name, (flags, description) in _SWITCHES.items():
        parser.add_argument(*flags, dest=name, action="store_true", help=description)
    parser.add_argument(
        "--from",
        dest="from_",
        action="append",
        default=[],
        metavar="RELEASE",
        help="files may be absent; if a step needs one, get it from this published version or URL (repeatable)",
    )
    parser.add_argument("--update", nargs="*", metavar="STEP", help="ask the sources of downloads again (default: all)")
    parser.add_argument(
        "--executor", metavar="NAME", help="where per-file work runs: local, dask, or a Dask scheduler's address"
    )
    reporters.add_arguments(parser)


def run(args: argparse.Namespace) -> Answer:
    options = {name: getattr(args, name) for name in (*_SWITCHES, "vars", "jobs", "executor", "from_")}
    options["update"] = args.update or args.update is not None
    return reporters.reported(args, lambda reporter: build(args.spec, args.steps, reporter=reporter, **options))
