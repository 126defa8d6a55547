"""The work of `parquet-pack`: read the sources, choose the rows, and write them in their order."""

from contextlib import closing

import releasebuild.api as rb
from releasebuild.checks.catalogue import rules_in
from releasebuild.checks.gate import Gate, find
from releasebuild.checks.shards import rows, takedowns
from releasebuild.data.shards.problems import at_most, fail
from releasebuild.data.shards.rows.selection import Selection
from releasebuild.data.shards.rows.sources import Sources, find_sources
from releasebuild.data.shards.rows.spill import Spill
from releasebuild.data.shards.rows.writing import write_rows


def pack_rows(gate: Gate, ctx: rb.Context) -> None:
    with closing(Spill(ctx)) as spill:
        selection = Selection(ctx, Sources(ctx, find_sources(ctx), spill))
        fail(ctx, selection.removals.problems)
        found = at_most([*find(rules_in(takedowns), selection.removals), *find(rules_in(rows), selection)])
        if gate.report(ctx, found) and not selection.removals.problems:
            write_rows(ctx, selection)
