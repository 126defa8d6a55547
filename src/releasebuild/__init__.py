"""make for model and dataset releases.

The public names load on first use, so a data loader that only wants `IndexedTar` never imports the engine.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from releasebuild.api import (
        Context,
        Finding,
        InputFile,
        OptionError,
        Output,
        Patterns,
        PinnedStep,
        Remote,
        Row,
        RowRule,
        Rule,
        Setup,
        Step,
        StepError,
        Task,
        Writer,
        blame,
        format_size,
        hookimpl,
    )
    from releasebuild.api.store import Checksum, LockedFile, Store, StoreError
    from releasebuild.checkpoints.reading import read_weights
    from releasebuild.checkpoints.writing import write_weights
    from releasebuild.engine.build import build
    from releasebuild.engine.check import check
    from releasebuild.engine.report.results import Result, StepResult
    from releasebuild.formats.errors import FormatError
    from releasebuild.formats.tar.indexed import IndexedTar
    from releasebuild.formats.tar.indexed_samples import IndexedSamples
    from releasebuild.formats.tar.keep import keep_while_reading
    from releasebuild.formats.tar.sample_reader import read_samples
    from releasebuild.publishing.publish import PublishResult, TargetResult, publish

__all__ = [
    "Checksum",
    "Context",
    "Finding",
    "FormatError",
    "IndexedSamples",
    "IndexedTar",
    "InputFile",
    "LockedFile",
    "OptionError",
    "Output",
    "Patterns",
    "PinnedStep",
    "PublishResult",
    "Remote",
    "Result",
    "Row",
    "RowRule",
    "Rule",
    "Setup",
    "Step",
    "StepError",
    "StepResult",
    "Store",
    "StoreError",
    "TargetResult",
    "Task",
    "Writer",
    "blame",
    "build",
    "check",
    "format_size",
    "hookimpl",
    "keep_while_reading",
    "publish",
    "read_samples",
    "read_weights",
    "write_weights",
]

_OUTSIDE_API = {
    "build": "engine.build",
    "check": "engine.check",
    "Result": "engine.report.results",
    "StepResult": "engine.report.results",
    "IndexedTar": "formats.tar.indexed",
    "keep_while_reading": "formats.tar.keep",
    "FormatError": "formats.errors",
    "read_samples": "formats.tar.sample_reader",
    "IndexedSamples": "formats.tar.indexed_samples",
    "read_weights": "checkpoints.reading",
    "write_weights": "checkpoints.writing",
    "publish": "publishing.publish",
    "PublishResult": "publishing.publish",
    "TargetResult": "publishing.publish",
    "Checksum": "api.store",
    "LockedFile": "api.store",
    "Store": "api.store",
    "StoreError": "api.store",
}

if not TYPE_CHECKING:  # hidden from type checkers, so that they still flag a misspelt name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_OUTSIDE_API.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
