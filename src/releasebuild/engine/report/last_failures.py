"""The errors of steps that failed, kept for `releasebuild report`. The lock does not have them."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress

from releasebuild.api.errors import Message
from releasebuild.engine.report.results import StepResult
from releasebuild.spec.model import SpecFile


def load_failures(spec: SpecFile) -> dict[str, list[Message]]:
    with suppress(OSError, ValueError, TypeError), open(_location(spec), "rb") as file:
        return {step: [Message(*fields) for fields in errors] for step, errors in json.load(file).items()}
    return {}


def save_failures(spec: SpecFile, results: Mapping[str, StepResult]) -> None:
    """Steps that this build did not come to keep theirs."""
    old = load_failures(spec)
    new = old | {name: list(result.errors) for name, result in results.items() if result.status != "skipped"}
    if (new := {name: errors for name, errors in new.items() if errors}) != old:
        with suppress(OSError), open(_location(spec), "w") as file:
            json.dump({name: [(e.message, e.file, e.line, e.hint) for e in new[name]] for name in new}, file)


def _location(spec: SpecFile) -> str:
    return os.path.join(spec.state, "failures.json")
