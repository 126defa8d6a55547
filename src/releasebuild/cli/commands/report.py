"""Write one HTML page about the release, for the person who must approve it.

It runs no step, and exits 0 also when the release has failed.
"""

import argparse
import os

from releasebuild.api.errors import InvalidError, Message, StepError
from releasebuild.cli.answer import Answer
from releasebuild.cli.commands.diff import add_row_arguments
from releasebuild.engine.files.walk import is_report
from releasebuild.report.page import make_page
from releasebuild.spec.load import load_spec

EXAMPLE = """
releasebuild report
releasebuild report --since v1.1.0 -o review.html
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="report.html", metavar="FILE", help="the page (default: report.html)")
    parser.add_argument("--since", metavar="OLD", help="also show what changed since this release, given as for diff")
    add_row_arguments(parser)


def run(args: argparse.Namespace) -> Answer:
    if not args.output.endswith(".html"):
        raise InvalidError(Message("must end in .html", args.output))
    if os.path.exists(args.output) and os.path.getsize(args.output) and not is_report(args.output):
        raise StepError("exists, and is not a report of releasebuild", file=args.output, hint="choose a name with -o")
    rows = args.rows or args.key is not None
    if rows and args.since is None:
        raise InvalidError(Message("--rows and --key need --since", hint="name the release to compare with"))
    page = make_page(load_spec(args.spec, args.vars), args.since, rows, args.key)
    os.makedirs(os.path.dirname(args.output) or ".", exist_ok=True)
    with open(args.output, "w", encoding="utf-8") as file:
        file.write(page.html)
    fields = {"output": args.output, "verdict": page.verdict.status, "not_shown": page.gaps}
    return Answer(fields, [f"wrote {args.output}: {page.verdict.headline}"])
