"""Download a published release by its SHA256SUMS, verifying each file before it gets its name.

It needs no spec. Run again, it carries on where it stopped.
"""

import argparse
from contextlib import closing

from releasebuild.api.errors import Message
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing
from releasebuild.cli.answer import Answer
from releasebuild.cli.arguments import not_empty, positive, sha256
from releasebuild.cli.commands.verify import local_plugins
from releasebuild.cli.reporters import console_reporter
from releasebuild.publishing.fetch import fetch
from releasebuild.publishing.transfer import Transfer
from releasebuild.stores.release import open_release

EXAMPLE = """
releasebuild fetch s3://models/tiny-lm/1.2.0 tiny-lm
releasebuild fetch hf://acme/tiny-lm@v1.2.0 tiny-lm --include '*.json'
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", type=not_empty, help="s3://, hf://, https://, a plugin's scheme, or a folder's path")
    add("folder", metavar="DIR", type=_folder, help="where the files go")
    add("--include", action="append", default=[], metavar="PATTERN", help="only these files, as in .gitignore")
    add("--sha256", metavar="HEX", type=sha256, help="what the checksum file must hash to")
    add("-n", "--dry-run", action="store_true", help="say what would be downloaded")
    add("--force", action="store_true", help="replace local files that have other bytes")
    add("-j", "--jobs", type=positive, metavar="N", help="how many files travel at once (default: 8)")


def run(args: argparse.Namespace) -> Answer:
    with (
        closing(console_reporter(args)) as reporter,
        open_release(args.url, args.sha256, lambda: local_plugins(args)) as source,
    ):
        transfer = Transfer("fetch", reporter, args.jobs)
        fetched = fetch(source, args.folder, args.include, transfer, force=args.force, dry_run=args.dry_run)
    # A web server lists no sizes.
    size = None if source.sizes is None else sum(source.sizes_of(fetched.downloaded).values())
    fields = {"downloaded": fetched.downloaded, "kept": fetched.kept, "bytes": size}
    if args.dry_run:
        amount = counted(len(fetched.downloaded), "file") + ("" if size is None else f" ({format_size(size)})")
        lines = [f"would download {amount}, and keep {len(fetched.kept)}", *(f"  {n}" for n in fetched.downloaded)]
        return Answer(fields, [] if args.quiet else lines)
    counts = f"{len(fetched.downloaded)} downloaded, {len(fetched.kept)} kept"
    by = source.listing if source.data is not None else f"the repository's digests, as it has no {source.listing}"
    summary = f"FAILED: {counts}, {len(fetched.errors)} not" if fetched.errors else f"ok: {counts}; verified by {by}"
    stale = f"still holds {counted(len(fetched.stale), 'file')} of the earlier release: {listing(fetched.stale)}"
    return Answer(
        fields,
        [] if args.quiet else [summary],
        "failed" if fetched.errors else "ok",
        fetched.errors,
        [Message(stale, args.folder, hint="delete what is stale, as a loader may read it")] if fetched.stale else [],
    )


def _folder(text: str) -> str:
    if "://" in text:
        raise argparse.ArgumentTypeError("is a URL, and fetch writes only to a local folder")
    return not_empty(text)
