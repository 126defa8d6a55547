"""What a plugin is written against."""

from releasebuild.api.context import Context, Task
from releasebuild.api.errors import OptionError, StepError, blame
from releasebuild.api.files import InputFile, Output, Writer
from releasebuild.api.hooks import hookimpl
from releasebuild.api.patterns import Patterns
from releasebuild.api.pins import PinnedStep, Remote
from releasebuild.api.rules import Finding, Row, RowRule, Rule
from releasebuild.api.sizes import format_size
from releasebuild.api.step import Setup, Step

__all__ = [
    "Context",
    "Finding",
    "InputFile",
    "OptionError",
    "Output",
    "Patterns",
    "PinnedStep",
    "Remote",
    "Row",
    "RowRule",
    "Rule",
    "Setup",
    "Step",
    "StepError",
    "Task",
    "Writer",
    "blame",
    "format_size",
    "hookimpl",
]
