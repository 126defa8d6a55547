"""The work of `tar-index`: index every shard, then write the files that describe them all."""

import releasebuild.api as rb
from releasebuild.checks.gate import Found, Gate
from releasebuild.checks.shards.archives import check_archive
from releasebuild.data.shards.indexing.indexes import Indexes
from releasebuild.data.shards.indexing.shard import IndexCounts, IndexRequest, index_shard
from releasebuild.formats.errors import FormatError


def write_indexes(gate: Gate, ctx: rb.Context, output: str) -> None:
    indexes = Indexes(ctx, output)
    results = list(ctx.map(index_and_check, indexes.requests()))
    counts = [each for each, _ in results if each]
    if gate.report(ctx, (each for _, found in results for each in found)) and len(counts) == len(results):
        indexes.write(counts)


def index_and_check(task: rb.Task, request: IndexRequest) -> tuple[IndexCounts | None, list[Found]]:
    """A damaged shard fails the step without hiding the other damaged ones."""
    try:
        with request["shard"].open() as stream:
            counts, archive = index_shard(task, request, stream)
    except FormatError as error:
        task.check(False, str(error), file=request["shard"], hint=error.hint)
        return None, []
    return counts, check_archive(archive, "tar-index")
