"""The `release-check` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.findings import ignore_option, report
from releasebuild.checks.release import rules

_PATTERNS = {"type": "array", "items": {"type": "string", "format": "pattern"}}


class ReleaseCheck(rb.Step):
    """Fail on the mistakes that real releases ship with: secrets, pickles, missing shards, no licence."""

    name = "release-check"
    unique_names = True
    hidden_files = True
    revision = 3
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
            "ignore": ignore_option(rules.NAMES),
        },
    }

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checks.release.audit import audit

        report(ctx, audit(ctx), ignore=ctx.options["ignore"])


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [ReleaseCheck]
