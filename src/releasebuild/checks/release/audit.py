"""The work of `release-check`: every check, in the order in which their findings are shown."""

import posixpath
from collections.abc import Iterator, Sequence, Set

import releasebuild.api as rb
from releasebuild.checks.release import cards, checksum_lists, dataset, layout, policy
from releasebuild.checks.release.contents import inspect_file
from releasebuild.checks.release.repository import find_repositories
from releasebuild.formats.findings import Finding

_SMALL = 64 * 1024
"""A file up to this size is inspected sooner than it is handed to a worker and remembered."""


def audit(ctx: rb.Context) -> Iterator[Finding]:
    release = policy.Release(ctx.inputs)
    allow = rb.Patterns(ctx.options["allow"])
    files = [file for file in ctx.inputs if not release.matches(allow, file.name)]
    if not files:
        raise rb.StepError("allow exempts every input, so nothing is checked", hint="make its patterns narrower")
    yield from policy.lacking(release, ctx.options.get("require"))
    yield from policy.forbidden(release, files, ctx.options.get("forbid"))
    yield from layout.missing_shards(ctx.inputs, lambda name: release.matches(allow, name))
    yield from layout.mixed_exports(files)
    yield from layout.bad_sizes(files, ctx.options["max_file_size"])
    yield from layout.case_collisions(files)
    yield from layout.crowded_folders(files)
    yield from _in_contents(ctx, files)
    yield from checksum_lists.stale_checksums(ctx, files)
    # A loader sees the exempt files too.
    checked = {file.spelled for file in files}
    yield from (finding for finding in _in_repositories(ctx, checked) if finding.file in checked)


def _in_contents(ctx: rb.Context, files: Sequence[rb.InputFile]) -> Iterator[Finding]:
    pickles = "forbid" not in ctx.options
    items = [{"file": file, "name": posixpath.basename(file.name).lower(), "forbid_pickles": pickles} for file in files]
    mapped = ctx.map(inspect_file, [item for item, file in zip(items, files, strict=True) if file.size > _SMALL])
    for item, file in zip(items, files, strict=True):
        for fields in next(mapped) if file.size > _SMALL else inspect_file(ctx, item):
            yield Finding(*fields)._replace(file=file.spelled)


def _in_repositories(ctx: rb.Context, checked: Set[str]) -> Iterator[Finding]:
    for repository in find_repositories(ctx.inputs):
        yield from cards.judge_card(repository)
        yield from dataset.judge_dataset(ctx, repository, checked)
