"""The findings of steps that failed, kept for `releasebuild report`. The lock does not have them."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple

from releasebuild.api.errors import Message
from releasebuild.engine.report.results import StepResult
from releasebuild.spec.model import SpecFile


def load_failures(spec: SpecFile) -> dict[str, StepResult]:
    with suppress(OSError, ValueError, TypeError), open(_location(spec), "rb") as file:
        stored = {step: [tuple(Message(*m) for m in kind) for kind in kinds] for step, kinds in json.load(file).items()}
        return {step: StepResult("failed", (), warnings, errors) for step, (warnings, errors) in stored.items()}
    return {}


def save_failures(spec: SpecFile, results: Mapping[str, StepResult]) -> None:
    """Steps that this build did not come to keep theirs."""
    old = load_failures(spec)
    latest = old | {name: result for name, result in results.items() if result.status != "skipped"}
    if (failed := {name: (step.warnings, step.errors) for name, step in latest.items() if step.errors}) or old:
        with suppress(OSError), open(_location(spec), "w") as file:
            json.dump(failed, file, default=astuple)


def _location(spec: SpecFile) -> str:
    return os.path.join(spec.state, "failures.json")
