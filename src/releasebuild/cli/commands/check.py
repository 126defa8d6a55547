"""Exit 3, with reasons, unless spec, lock and files agree.

Runs no step, and writes nothing but the cache.
"""

import argparse

from releasebuild.cli import reporters
from releasebuild.cli.answer import Answer
from releasebuild.cli.arguments import positive
from releasebuild.engine.check import check

EXAMPLE = "releasebuild check --allow-missing --against origin/main"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--allow-missing", action="store_true", help="trust the lock for absent files, and list them")
    add("--against", metavar="REV", help="also exit 3 if outputs differ from that git revision's but not the version")
    add("--remote", action="store_true", help="also exit 3 if the source of a download has changed")
    add("--strict", action="store_true", help="make recorded warnings failures")
    add("--rehash", action="store_true", help="distrust the cached digests, and read every file")
    add("-j", "--jobs", type=positive, metavar="N", help="how many files are hashed at once (default: the cores)")
    reporters.add_arguments(parser)


def run(args: argparse.Namespace) -> Answer:
    names = "vars", "allow_missing", "against", "remote", "strict", "rehash", "jobs"
    options = {name: getattr(args, name) for name in names}
    return reporters.reported(args, lambda reporter: check(args.spec, reporter=reporter, **options))
