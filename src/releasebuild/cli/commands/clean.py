"""Remove the outputs and leftovers that nobody has modified, and nothing else."""

import argparse

from releasebuild.api.wording import counted
from releasebuild.cli.answer import Answer
from releasebuild.engine.clean import clean, disown
from releasebuild.spec.load import load_spec

EXAMPLE = "releasebuild clean --leftovers -n"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help="the steps whose files go (default: all)")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--leftovers", action="store_true", help="only the files of earlier versions and removed steps")
    only("--disown", action="store_true", help="remove nothing, and keep the files of removed steps as sources")
    add("-n", "--dry-run", action="store_true", help="say what would be removed")


def run(args: argparse.Namespace) -> Answer:
    spec = load_spec(args.spec, args.vars)
    if args.disown:
        paths = disown(spec, args.steps, dry_run=args.dry_run)
        lines = _lines(args, "would disown" if args.dry_run else "disowned", paths)
        return Answer({"removed": [], "kept": [], "disowned": paths}, lines)
    cleaned = clean(spec, args.steps, leftovers_only=args.leftovers, dry_run=args.dry_run)
    kept = [f"kept {path}: {why}" for path, why in cleaned.kept.items()]
    lines = _lines(args, "would remove" if args.dry_run else "removed", cleaned.removed, *kept)
    return Answer({"removed": cleaned.removed, "kept": list(cleaned.kept)}, lines, warnings=cleaned.rescued or None)


def _lines(args: argparse.Namespace, verb: str, paths: list[str], *remarks: str) -> list[str]:
    lines = [f"{verb} {path}" for path in paths if args.dry_run or args.verbose]
    return [*lines, *remarks, *([] if args.quiet else [f"{verb} {counted(len(paths), 'file')}"])]
