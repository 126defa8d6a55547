"""One turn of a step: what it reads, where it writes, and whom it tells."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from releasebuild.api.files import InputFile
from releasebuild.engine.files.stamps import Stamp, Stamps
from releasebuild.engine.outputs.staging import Staging
from releasebuild.engine.plan.inputs import Inputs
from releasebuild.engine.plan.state import State
from releasebuild.engine.plan.visibility import orphan_warnings
from releasebuild.engine.report.events import StepReporter
from releasebuild.engine.report.results import StepResult
from releasebuild.spec.model import StepSpec

if TYPE_CHECKING:
    from releasebuild.engine.run.fetching import Fetcher


class Invocation(NamedTuple):
    step: StepSpec
    state: State
    inputs: Inputs
    staging: Staging | None
    """None for a gate."""
    report: StepReporter
    fetcher: Fetcher | None

    @property
    def afresh(self) -> bool:
        return self.step.name in self.state.flags.always

    def stamps_of(self, files: Iterable[InputFile]) -> Stamps:
        return {file.spelled: self.inputs.stamps[file.spelled] for file in files}

    def digest(self, path: str, stamp: Stamp) -> str:
        return self.state.digests.get(path, stamp, self.report.hashing)

    def fetch(self, files: Iterable[InputFile]) -> None:
        """Bring those of these inputs that are absent."""
        if self.fetcher is not None:
            self.fetcher.fetch(files, self.report)

    def judged(self, result: StepResult) -> StepResult:
        """With the warnings that are not in the lock, and failed by any warning under `--strict`."""
        if orphans := self.inputs.orphans:
            more = orphan_warnings(orphans, {file.path for file in result.outputs})
            result = replace(result, warnings=(*result.warnings, *more))
        return result.strictly() if self.state.flags.strict else result
