"""Parses the command line, runs the command, and turns its answer or its error into output and an exit code."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn, TextIO

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.api.wording import printable
from releasebuild.cli.answer import Answer
from releasebuild.cli.arguments import parse, wants_json
from releasebuild.cli.text import message_lines
from releasebuild.engine.report.results import Result, message_as_json

EXIT_CODES = {"ok": 0, "failed": 1, "invalid": 2, "out-of-date": 3}
INTERRUPTED = 130


def console() -> NoReturn:
    """The program: `main`, in a process of its own."""
    if sys.getfilesystemencoding() != "utf-8" and not sys.flags.utf8_mode:
        # Names reach archives and lists, whose bytes must not depend on the locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # A build makes several objects for each file, and hardly any cycles. By default it would search them all, often.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    _stand_in_for_closed_streams()
    # From here on, what a plugin or its child prints goes to stderr, and cannot break a JSON document.
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as stdout:
        os.dup2(2, 1)
        code = main(sys.argv[1:], stdout)
    if code == INTERRUPTED:
        os._exit(code)  # a normal exit would wait for the threads of a step that never checks for interruption
    gc.freeze()  # nor need they be searched on the way out
    sys.exit(code)


def main(argv: Sequence[str], stdout: TextIO | None = None) -> int:
    stdout = stdout or sys.stdout
    start = None
    with contextlib.suppress(FileNotFoundError):  # it was deleted, which -C can make up for
        start = os.getcwd()
    try:
        answer = _answer(argv, stdout)
        code = EXIT_CODES[answer.status]
    except KeyboardInterrupt:
        message = Message("interrupted", hint="finished work is kept, and the next run carries on")
        answer, code = Answer({"steps": {}}, status="failed", errors=[message]), INTERRUPTED
    finally:
        if start is not None:
            with contextlib.suppress(FileNotFoundError):  # deleted meanwhile
                os.chdir(start)
    if wants_json(argv) and not answer.verbatim:
        document = {"status": answer.status, "errors": list(map(message_as_json, answer.errors)), **answer.fields}
        if answer.warnings is not None:
            document["warnings"] = list(map(message_as_json, answer.warnings))
        failure = _write(stdout, [json.dumps(document)])
    else:
        failure = _write(stdout, answer.lines if answer.verbatim else map(printable, answer.lines))
    if failure is not None:
        answer = answer._replace(errors=[*answer.errors, Message(f"cannot be written: {failure.strerror}", "stdout")])
        code = code or EXIT_CODES["failed"]
    for label, messages in (("warning", answer.warnings or ()), ("error", answer.errors)):
        _write(sys.stderr, (printable(line) for message in messages for line in message_lines(label, message)))
    return code


def _answer(argv: Sequence[str], stdout: TextIO) -> Answer:
    try:
        with contextlib.redirect_stdout(stdout):
            args = parse(argv)
    except SystemExit:  # argparse has printed the help or the version
        return Answer(verbatim=True)
    except InvalidError as error:
        return Answer({"steps": {}}, status="invalid", errors=error.messages)
    for ignored in (file for file in args.files if file != args.file):
        _write(sys.stderr, [printable(f"warning: -f {ignored} is ignored, as the last -f counts: {args.file}")])
    try:
        with contextlib.redirect_stdout(sys.stderr):
            _enter(args.directory)
            answer: Answer = args.run(args)
    except (ReleaseError, OSError) as error:
        result = Result.of_error(error)
        return Answer({"steps": {}}, status=result.status, errors=result.errors)
    return answer


def _enter(folders: Iterable[str]) -> None:
    for folder in folders:
        try:
            os.chdir(folder)
        except OSError as error:
            raise InvalidError(Message(f"cannot be entered: {error.strerror}", folder)) from None
    try:
        os.getcwd()
    except FileNotFoundError:
        raise InvalidError(Message("the current folder has been deleted", hint="enter another, or give -C")) from None


def _write(stream: TextIO, lines: Iterable[str]) -> OSError | None:
    """Returns why it failed, unless that is only a reader such as `head` having seen enough."""
    try:
        stream.writelines(f"{line}\n" for line in lines)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or closing it would fail again
        return None if isinstance(error, BrokenPipeError) else error
    return None


def _stand_in_for_closed_streams() -> None:
    """A new descriptor takes the lowest free number, so after `>&-` some file would become stdout."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 (it stays open to the end)


def _interrupt(*_: object) -> NoReturn:
    # A second signal must not cut short the clean-up of the first, which takes a moment at most.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
