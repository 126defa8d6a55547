"""What every part of a running step is told."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from releasebuild.api.files import InputFile
from releasebuild.engine.outputs.staging import Staging
from releasebuild.engine.plan.inputs import Inputs
from releasebuild.engine.report.events import StepReporter
from releasebuild.spec.model import SpecFile, StepSpec


class Invocation(NamedTuple):
    """One run of a step: what it reads, where it writes, and whom it tells."""

    step: StepSpec
    spec: SpecFile
    inputs: Inputs
    staging: Staging | None
    """None for a gate."""
    report: StepReporter
    fetch: Callable[[Iterable[InputFile]], None]
    """Brings those of these inputs that are absent."""
