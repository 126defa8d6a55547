"""Send the locked release to its targets, and prove that it arrived.

Exits 3, and sends nothing, unless every step is up to date. Run again, it sends only what is missing or differs.
"""

import argparse
from collections.abc import Iterator
from contextlib import closing

from releasebuild.api.sizes import format_size
from releasebuild.cli.answer import Answer
from releasebuild.cli.arguments import positive
from releasebuild.cli.reporters import console_reporter
from releasebuild.publishing.publish import TargetResult, publish

EXAMPLE = """
releasebuild publish -n
releasebuild publish bucket --read-back
releasebuild publish --from 1.0.0
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="the spec's [publish.NAME] tables (default: all)")
    add("-n", "--dry-run", action="store_true", help="say what would be sent and deleted")
    add("--read-back", action="store_true", help="download and hash every byte, even where the server checked them")
    add("--replace", action="store_true", help="overwrite another release, and delete the files that only it lists")
    add("--allow-missing", action="store_true", help="trust the lock for absent files")
    copying = "like --allow-missing, and copy unchanged files from this published release (repeatable)"
    add("--from", dest="from_", action="append", default=[], metavar="VERSION|URL", help=copying)
    add("-j", "--jobs", type=positive, metavar="N", help="how many files travel at once (default: 8)")


def run(args: argparse.Namespace) -> Answer:
    names = ("vars", "dry_run", "read_back", "replace", "allow_missing", "from_", "jobs")
    options = {name: getattr(args, name) for name in names}
    with closing(console_reporter(args)) as reporter:
        result = publish(args.spec, args.targets, reporter=reporter, **options)
    lines = [line for name, target in result.targets.items() for line in _lines(name, target)]
    return Answer(result.as_json(), [] if args.quiet else lines, result.status, result.errors, result.warnings)


def _lines(name: str, target: TargetResult) -> Iterator[str]:
    uploaded = f"{len(target.uploaded)} {'uploaded' if target.proof else 'to upload'} ({format_size(target.bytes)})"
    copied = f", {len(target.copied)} {'copied' if target.proof else 'to copy'}" if target.copied else ""
    deleted = f"{len(target.deleted)} {'deleted' if target.proof else 'to delete'}"
    counts = f"{uploaded}{copied}, {len(target.kept)} kept, {deleted}"
    if target.proof:
        yield f"{name}: published to {target.to}: {counts}; proof: {target.proof}"
    else:
        yield f"{name}: would publish to {target.to}: {counts}"
        yield from (f"  upload {file}" for file in target.uploaded)
        yield from (f"  copy {file}" for file in target.copied)
        yield from (f"  delete {file}" for file in target.deleted)
