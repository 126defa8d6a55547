"""Check a download or a published copy against its checksums, reading every byte."""

import argparse
from collections.abc import Sequence
from contextlib import closing

from releasebuild.api.errors import Message
from releasebuild.api.wording import listing
from releasebuild.cli.answer import Answer
from releasebuild.cli.arguments import sha256
from releasebuild.cli.reporters import console_reporter
from releasebuild.engine.report.events import Reporter
from releasebuild.plugins.code import Code
from releasebuild.verify.report import Verification

EXAMPLE = """
releasebuild verify tiny-lm-1.2.0.tar.gz
releasebuild verify hf://acme/tiny-lm@v1.2.0
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a folder, a checksum file, a listed file, an archive, or a URL")
    parser.add_argument("--strict", action="store_true", help="also fail on files that are not listed")
    parser.add_argument("--ignore-missing", action="store_true", help="verify only the files that are there")
    parser.add_argument("--sha256", metavar="HEX", type=sha256, help="what the archive or checksum file must hash to")


def run(args: argparse.Namespace) -> Answer:
    with closing(console_reporter(args)) as reporter:
        report = _verify(args, reporter)
    errors = [
        *report.errors,
        *(Message(f"changed: it does not match {report.listing}", name) for name in report.changed),
    ]
    notes = []
    for names, fails, message in (
        (report.missing, not args.ignore_missing, f"missing, though {report.listing} lists it"),
        (report.extra, args.strict, f"extra: {report.listing} does not list it"),
    ):
        if fails:
            errors += [Message(message, name) for name in names]
        elif names is report.extra or args.verbose:
            notes += [f"{name}: {message}" for name in names]
    if report.missing and args.ignore_missing:
        listed = len(report.verified) + len(report.changed) + len(report.missing)
        notes.append(f"skipped {len(report.missing):,} of {listed:,} listed files: {listing(report.missing, 5)}")
    if not errors and not report.verified:
        errors.append(Message("none of the files that it lists is there, so nothing is verified", report.listing))
    lists = {"changed": list(report.changed), "missing": list(report.missing), "extra": list(report.extra)}
    counts = [f"{len(report.verified)} verified", *(f"{len(names)} {kind}" for kind, names in lists.items() if names)]
    return Answer(
        {"verified": len(report.verified), **lists},
        [*notes, f"{'FAILED' if errors else 'ok'}: {', '.join(counts)}"],
        "failed" if errors else "ok",
        errors,
    )


def local_plugins(args: argparse.Namespace) -> Sequence[Code]:
    """Those of the spec, if there is one, for a URL whose scheme is not built in."""
    from releasebuild.cli.catalogue import registry_for

    return registry_for(args).local_plugins


def _verify(args: argparse.Namespace, reporter: Reporter) -> Verification:
    """Each kind of path is spared the imports of the other."""
    if "://" in args.path:
        from releasebuild.verify.remote import verify_url

        return verify_url(args.path, args.sha256, lambda: local_plugins(args), reporter, strict=args.strict)
    from releasebuild.verify.local import verify

    return verify(args.path, args.sha256, reporter)
