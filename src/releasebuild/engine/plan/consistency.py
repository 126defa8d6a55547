"""One build, one set of bytes: no gate passes one file while a later step packs another."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator

from releasebuild.api.errors import Message, ReleaseError
from releasebuild.api.wording import listing
from releasebuild.engine.files.stamps import Stamp
from releasebuild.engine.plan.inputs import Inputs
from releasebuild.engine.plan.state import State
from releasebuild.engine.report.events import Meter
from releasebuild.spec.model import StepSpec


class Consistency:
    def __init__(self, state: State) -> None:
        self._spec, self._graph, self._resolver, self._judge = state.spec, state.graph, state.resolver, state.judge
        self._seen: dict[str, Stamp] = {}
        self._mutex = threading.Lock()

    def admit(self, step: StepSpec, inputs: Inputs, meter: Meter) -> None:
        """Stop a step before it uses a file that has changed since the steps before it saw it."""
        if len(self._spec.steps) == 1:
            return
        with self._mutex:
            moved = any(self._seen.setdefault(path, stamp) != stamp for path, stamp in inputs.stamps.items())
        if moved and (errors := [*self.errors(sorted(self._graph.ancestors(step.name)), meter)]):
            raise ReleaseError(*errors)

    def errors(self, names: Iterable[str], meter: Meter) -> Iterator[Message]:
        """For each of these steps, which have had their turn, that would no longer pass `check`."""
        for step in map(self._spec.steps.__getitem__, names):
            inputs = self._resolver.inputs(step)
            reasons = [f"input {message}" for message in (*inputs.missing, *inputs.faults)]
            if reasons := reasons or self._judge.verdict(step, inputs, meter, thorough=True).reasons:
                hint = "build again when nothing else writes there. If a step writes there, exclude its files"
                yield Message(f"{step.name}: its files changed during the build: {listing(reasons, 4)}", hint=hint)
