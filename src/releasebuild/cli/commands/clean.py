"""Remove the outputs and leftovers that nobody has modified, and nothing else."""

import argparse

from releasebuild.api.wording import counted
from releasebuild.cli.answer import Answer
from releasebuild.engine.clean import clean
from releasebuild.spec.load import load_spec

EXAMPLE = "releasebuild clean --leftovers -n"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help="the steps whose files go (default: all)")
    add("--leftovers", action="store_true", help="only the files of earlier versions and removed steps")
    add("-n", "--dry-run", action="store_true", help="say what would be removed")


def run(args: argparse.Namespace) -> Answer:
    cleaned = clean(load_spec(args.spec, args.vars), args.steps, leftovers_only=args.leftovers, dry_run=args.dry_run)
    verb = "would remove" if args.dry_run else "removed"
    lines = [f"{verb} {path}" for path in cleaned.removed if args.dry_run or args.verbose]
    lines += [f"kept {path}: {why}" for path, why in cleaned.kept.items()]
    if not args.quiet:
        lines.append(f"{verb} {counted(len(cleaned.removed), 'file')}")
    return Answer({"removed": cleaned.removed, "kept": list(cleaned.kept)}, lines)
