"""All that a plugin sees. The built-in steps see no more."""

from releasebuild.api.context import Context, Task
from releasebuild.api.errors import OptionError, StepError, blame
from releasebuild.api.files import InputFile, Output, Writer
from releasebuild.api.hooks import hookimpl
from releasebuild.api.patterns import Patterns
from releasebuild.api.sizes import format_size
from releasebuild.api.step import Setup, Step

__all__ = [
    "Context",
    "InputFile",
    "OptionError",
    "Output",
    "Patterns",
    "Setup",
    "Step",
    "StepError",
    "Task",
    "Writer",
    "blame",
    "format_size",
    "hookimpl",
]
