"""The command line's grammar. Only the chosen command's module is imported."""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import takewhile
from typing import NoReturn

from releasebuild import __version__
from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.wording import suggest

COMMANDS = (
    "build",
    "check",
    "publish",
    "fetch",
    "verify",
    "report",
    "diff",
    "inspect",
    "init",
    "steps",
    "rules",
    "schema",
    "graph",
    "clean",
)

# Without a width, argparse imports shutil to ask for the terminal's, whether or not it prints anything.
_FORMATTER = partial(argparse.RawDescriptionHelpFormatter, width=100)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidError(Message(message, hint=f"see {self.prog} --help"))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    command = _find_command(argv)
    args = command_parser(command or "build").parse_intermixed_args(argv if command else ["build", *argv])
    args.vars = dict(args.vars)
    args.file = args.files[-1] if args.files else None
    args.spec = "release.toml" if args.file is None else args.file
    return args


def wants_json(argv: Sequence[str]) -> bool:
    """Known even for a command line that does not parse, whose error is then a JSON document too."""
    return "--json" in takewhile("--".__ne__, argv)


def command_parser(command: str) -> argparse.ArgumentParser:
    module = import_module(f"releasebuild.cli.commands.{command}")
    example = "\n".join(f"  {line}" for line in module.EXAMPLE.strip().splitlines())
    parser = _parser(f"releasebuild {command}", module.__doc__, f"example:\n{example}")
    parser.add_argument("command", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    module.configure(parser)
    parser.set_defaults(run=module.run)
    _add_common(parser)
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def not_empty(text: str) -> str:
    """A script's unset variable must not mean the current folder, or no value."""
    if not text:
        raise argparse.ArgumentTypeError("is empty")
    return text


def sha256(text: str) -> str:
    digest = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise argparse.ArgumentTypeError(f"{text!r} is not a SHA-256, which has 64 hex digits")
    return digest


def _find_command(argv: Sequence[str]) -> str | None:
    """The first word that is no option's value. Subparsers would not allow a command's options to stand before it."""
    parser = _Parser("releasebuild", add_help=False, formatter_class=_FORMATTER, allow_abbrev=False)
    _add_common(parser)
    parser.add_argument("-j", "--jobs", "--executor", "--junit", "--from", "-o", "--output", "--since")
    parser.add_argument("--update", nargs="*")
    parser.add_argument("-k", "-n", "-B", action="store_true")  # known, so that they can be joined, as in -kj 2
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("command", nargs="?")
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    args = parser.parse_known_args(argv)[0]
    word: str | None = args.command
    if word is None and args.help:
        _overview().parse_args(["--help"])
    if word is not None and word not in COMMANDS:
        hint = f"{suggest(word, COMMANDS)}\nto build one step: releasebuild build {shlex.quote(word)}"
        if word.endswith(".toml"):
            hint = f"to use that spec: releasebuild -f {shlex.quote(word)}"
        raise InvalidError(Message(f"there is no command {word}", hint=hint))
    return word


def _overview() -> argparse.ArgumentParser:
    lines = [f"  {name:9}{(command_parser(name).description or '').splitlines()[0]}" for name in COMMANDS]
    description = "\n".join(["make for model and dataset releases.", "", "commands (build, if none is given):", *lines])
    epilog = "example:\n  releasebuild init && releasebuild\n\nEach command has a --help of its own."
    parser = _parser("releasebuild", description, epilog)
    parser.usage = "releasebuild [options] [COMMAND] [options]"
    _add_common(parser)
    return parser


def _parser(program: str, description: str | None, epilog: str) -> argparse.ArgumentParser:
    return _Parser(program, description=description, epilog=epilog, formatter_class=_FORMATTER, allow_abbrev=False)


def _add_common(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("options of every command").add_argument
    add(
        "-f",
        "--file",
        dest="files",
        action="append",
        default=[],
        metavar="FILE",
        help="the spec (default: release.toml)",
    )
    add("-C", "--directory", action="append", default=[], metavar="DIR", help="change to this folder first")
    add(
        "--set",
        dest="vars",
        action="append",
        default=[],
        type=_assignment,
        metavar="X=Y",
        help="override a variable or a path",
    )
    add("--json", action="store_true", help="print one JSON document on stdout, on failure too")
    add("-q", "--quiet", action="store_true", help="show only warnings and errors")
    add("-v", "--verbose", action="store_true", help="show every reason and every file")
    add("--version", action="version", version=f"releasebuild {__version__}")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form name=value")
    return name, value
