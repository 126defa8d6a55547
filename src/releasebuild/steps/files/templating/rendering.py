"""The work of `template`: render, and blame a line of the template for what goes wrong."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import jinja2
from jinja2.meta import find_undeclared_variables

import releasebuild.api as rb
from releasebuild.api.errors import Message, ReleaseError
from releasebuild.api.wording import suggest
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.decoding import decode_text
from releasebuild.steps.files.templating.environment import environment_for
from releasebuild.steps.files.templating.names import names_for

_FRAME = "<template>"
"""What Jinja gives as the file of a template that it got as a string."""


def render(ctx: rb.Context) -> None:
    file: rb.InputFile = ctx.options["template"]
    with rb.blame(file, FormatError):
        source = decode_text(file.path.read_bytes())
    environment = environment_for(ctx.output.destination.suffix)
    with _blamed(file):
        template = environment.from_string(source)
    names = names_for(ctx, find_undeclared_variables(environment.parse(source)))
    with ctx.output.open() as writer:
        for piece in _pieces(file, template, names):
            ctx.progress()
            writer.write(piece.encode("utf-8", "backslashreplace"))


def _pieces(file: rb.InputFile, template: jinja2.Template, names: dict[str, object]) -> Iterator[str]:
    with _blamed(file, names):
        yield from template.generate(names)


@contextmanager
def _blamed(file: rb.InputFile, names: Iterable[str] = ()) -> Iterator[None]:
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        raise ReleaseError(Message(str(error.message), file.spelled, error.lineno)) from None
    except Exception as error:  # a template is a program, and can divide by zero
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == _FRAME]
        name, undefined, _ = str(error).partition(" is undefined")
        hint = suggest(name.strip("'"), names, "the template sees") if undefined else None
        raise ReleaseError(Message(str(error), file.spelled, lines[-1] if lines else None, hint)) from None
