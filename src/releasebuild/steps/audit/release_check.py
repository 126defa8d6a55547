"""The `release-check` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.gate import IGNORE, RULES, Gate, find

_PATTERNS = {"type": "array", "items": {"type": "string", "format": "pattern"}}


class ReleaseCheck(Gate):
    """Fail on the mistakes that real releases ship with: secrets, pickles, missing shards, no licence."""

    name = "release-check"
    unique_names = True
    hidden_files = True
    revision = 5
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
            "rules": RULES,
            "ignore": IGNORE,
        },
    }

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checks.release.reading.audit import Audit
        from releasebuild.formats.text.credentials import mask_credentials

        if not (audit := Audit(ctx)).files:
            raise rb.StepError("allow exempts every input, so nothing is checked", hint="make its patterns narrower")
        # A message may quote the card, a row or a member's name.
        found = find(self.rules(ctx), audit)
        self.report(ctx, (each._replace(message=mask_credentials(each.message)) for each in found))


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [ReleaseCheck]
