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
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="the spec's [publish.NAME] tables (default: all)")
    add("-n", "--dry-run", action="store_true", help="say what would be sent and deleted")
    add("--read-back", action="store_true", help="download and hash every byte, even where the server checked them")
    add("--replace", action="store_true", help="overwrite another release, and delete the files that only it lists")
    add("-j", "--jobs", type=positive, metavar="N", help="how many files travel at once (default: 8)")


def run(args: argparse.Namespace) -> Answer:
    options = {name: getattr(args, name) for name in ("vars", "dry_run", "read_back", "replace", "jobs")}
    with closing(console_reporter(args)) as reporter:
        result = publish(args.spec, args.targets, reporter=reporter, **options)
    lines = [line for name, target in result.targets.items() for line in _lines(name, target)]
    return Answer(result.as_json(), [] if args.quiet else lines, result.status, result.errors, result.warnings)


def _lines(name: str, target: TargetResult) -> Iterator[str]:
    uploaded = f"{len(target.uploaded)} {'uploaded' if target.proof else 'to upload'} ({format_size(target.bytes)})"
    counts = f"{uploaded}, {len(target.kept)} kept, {len(target.deleted)} {'deleted' if target.proof else 'to delete'}"
    if target.proof:
        yield f"{name}: published to {target.to}: {counts}; proof: {target.proof}"
    else:
        yield f"{name}: would publish to {target.to}: {counts}"
        yield from (f"  upload {file}" for file in target.uploaded)
        yield from (f"  delete {file}" for file in target.deleted)
