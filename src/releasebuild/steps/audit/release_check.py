"""The `release-check` step."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.formats.findings import Finding
from releasebuild.steps.audit.checks import checksum_lists, layout, policy
from releasebuild.steps.audit.checks.contents import inspect_file
from releasebuild.steps.findings import report

_PATTERNS = {"type": "array", "items": {"type": "string", "format": "pattern"}}
_SMALL = 64 * 1024
"""A file up to this size is inspected sooner than it is handed to a worker and remembered."""


class ReleaseCheck(rb.Step):
    """Fail on the mistakes that real releases ship with: secrets, pickles, missing shards, no licence."""

    name = "release-check"
    unique_names = True
    hidden_files = True
    options: Mapping[str, Any] = {
        "properties": {
            "require": {
                **_PATTERNS,
                "description": "Patterns that must each match a file. By default, a README and a licence.",
            },
            "forbid": {
                **_PATTERNS,
                "description": "Patterns that no file may match. By default, pickles, training state, `.env` and keys.",
            },
            "allow": {**_PATTERNS, "default": [], "description": "Patterns of files that are exempt from every check."},
            "max_file_size": {"format": "size", "default": "50GB", "description": "The most that one file may hold."},
        },
    }

    def run(self, ctx: rb.Context) -> None:
        report(ctx, _findings(ctx))


def _findings(ctx: rb.Context) -> Iterator[Finding]:
    release = policy.Release(ctx.inputs)
    allow = rb.Patterns(ctx.options["allow"])
    files = [file for file in ctx.inputs if not release.matches(allow, file.name)]
    if not files:
        raise rb.StepError("allow exempts every input, so nothing is checked", hint="make its patterns narrower")
    yield from policy.lacking(release, ctx.options.get("require"))
    yield from policy.forbidden(release, files, ctx.options.get("forbid"))
    yield from layout.missing_shards(ctx.inputs, lambda name: release.matches(allow, name))
    yield from layout.bad_sizes(files, ctx.options["max_file_size"])
    yield from layout.case_collisions(files)
    yield from layout.crowded_folders(files)
    yield from _in_contents(ctx, files)
    yield from checksum_lists.stale_checksums(files, ctx.digest)


def _in_contents(ctx: rb.Context, files: Sequence[rb.InputFile]) -> Iterator[Finding]:
    items = [{"file": file, "forbid_pickles": "forbid" not in ctx.options} for file in files]
    mapped = ctx.map(inspect_file, [item for item, file in zip(items, files, strict=True) if file.size > _SMALL])
    for item, file in zip(items, files, strict=True):
        for fields in next(mapped) if file.size > _SMALL else inspect_file(ctx, item):
            yield Finding(*fields)._replace(file=file.spelled)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [ReleaseCheck]
