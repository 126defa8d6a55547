"""Check a downloaded folder, checksum file or archive, reading every byte."""

import argparse
import re
from contextlib import closing

from releasebuild.api.errors import Message
from releasebuild.cli.answer import Answer
from releasebuild.cli.reporters import console_reporter

EXAMPLE = "releasebuild verify tiny-lm-1.2.0.tar.gz"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a folder, a checksum file, or an archive made by tar-pack")
    parser.add_argument("--strict", action="store_true", help="also fail on files that are not listed")
    parser.add_argument("--ignore-missing", action="store_true", help="verify only the files that are there")
    parser.add_argument("--sha256", metavar="HEX", type=_digest, help="what the archive or checksum file must hash to")


def run(args: argparse.Namespace) -> Answer:
    from releasebuild.verify.download import verify

    with closing(console_reporter(args)) as reporter:
        report = verify(args.path, args.sha256, reporter)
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
        else:
            notes += [f"{name}: {message}" for name in names]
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


def _digest(text: str) -> str:
    digest = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise argparse.ArgumentTypeError(f"{text!r} is not a SHA-256, which has 64 hex digits")
    return digest
