"""The `data-check` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.gate import IGNORE, RULES, Gate
from releasebuild.data.splits.options import BENCHMARKS, HUB_SPLITS

_OPTIONS = {"splits": HUB_SPLITS, "benchmarks": BENCHMARKS, "rules": RULES, "ignore": IGNORE}


class DataCheck(Gate):
    """Read every row, sample and media file of a dataset, and find broken media, leaks and benchmark text."""

    name = "data-check"
    produces = None
    options: Mapping[str, Any] = {"properties": _OPTIONS}
    since = "0.3"

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.steps.dataset.tables.content import check_content

        check_content(self, ctx)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [DataCheck]
