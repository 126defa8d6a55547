"""The ways in which a build or a check is shown: lines, live bars, GitHub Actions and JUnit."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable

from releasebuild.cli.answer import Answer
from releasebuild.cli.reporters.lines import LineReporter
from releasebuild.cli.reporters.live import LiveReporter
from releasebuild.engine.report.events import Reporter
from releasebuild.engine.report.results import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--junit", metavar="FILE", help="write a JUnit XML report, with a test case for each step")


def console_reporter(args: argparse.Namespace) -> LineReporter:
    """Live bars on a terminal, and plain lines elsewhere. The caller closes it."""
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not args.quiet:
        return LiveReporter(verbosity=args.verbose)
    return LineReporter(verbosity=args.verbose - args.quiet)


def reported(args: argparse.Namespace, work: Callable[[Reporter], Result]) -> Answer:
    """Do the work under the reporters that the flags and the surroundings call for."""
    reporter = console_reporter(args)
    try:
        result = work(reporter)
    finally:
        reporter.close()
    reporter.summarise(result)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from releasebuild.cli.reporters import github

        github.report(result, args.spec)
    if args.junit:
        from releasebuild.cli.reporters import junit

        junit.write(result, args.spec, args.junit)
    return Answer(result.as_json() if args.json else {}, status=result.status, errors=result.errors)
