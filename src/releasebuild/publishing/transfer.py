"""The progress bars and notes of the work on one destination or source."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from releasebuild.api.store import Progress
from releasebuild.engine.report.events import Meter, Reporter
from releasebuild.stores.transfer import JOBS, Item, Value, in_parallel


class Transfer(NamedTuple):
    label: str
    reporter: Reporter
    jobs: int | None = None

    def each(
        self, activity: str, function: Callable[[Item, Progress], Value], sizes: Mapping[Item, int]
    ) -> dict[Item, Value]:
        meter = Meter(self.reporter, self.label, activity, ())
        meter.extend(sum(sizes.values()))
        return in_parallel(function, sizes, meter.advance, self.jobs or JOBS)

    def note(self, text: str, *, detail: bool = False) -> None:
        self.reporter.note(self.label, text, detail=detail)
