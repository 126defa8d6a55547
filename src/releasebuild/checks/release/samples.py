"""Whether `datasets` can load the samples of tar shards. `webdataset` asks far less of them."""

from dataclasses import replace

import releasebuild.api as rb
from releasebuild.api.rules import Severity
from releasebuild.api.wording import counted
from releasebuild.checks.release.reading.audit import Audit, ContentRule, Findings
from releasebuild.checks.release.reading.content import Content
from releasebuild.checks.release.reading.datasets import Shards

_TYPES = "datasets takes the columns from the card's features, or else from the last split's first five samples"
_WOULD_FAIL = "datasets.load_dataset would fail"


class _SampleRule(ContentRule):
    def check(self, release: Audit) -> Findings:
        for shards in (shards for dataset in release.datasets for shards in dataset.shards):
            if alike := list(release.checked(self.found(release, shards))):
                more = f" (and {counted(len(alike) - 1, 'more shard')} like it)" if len(alike) > 1 else ""
                severity: Severity | None = None if shards.declared else "warning"
                yield replace(alike[0], message=alike[0].message + more, severity=severity)

    def found(self, release: Audit, shards: Shards) -> Findings:
        found = release.inside.get(self.name, ())
        by_file = {item["file"]: finding for item, finding in found if item["feature"] == shards.feature}
        return (by_file[file] for file in dict.fromkeys(shards.files) if file in by_file)


class UnloadableSamples(_SampleRule):
    """`datasets` fails on a sample in a tar shard. It only warns if the card's `configs` do not name the shard."""

    name = "unloadable-samples"
    hint = f"{_TYPES}; if users only need the webdataset loader, ignore this"

    def inspect(self, content: Content) -> Findings:
        if content.container.unloadable:
            yield rb.Finding(f"{_WOULD_FAIL}: {content.container.unloadable}")

    def found(self, release: Audit, shards: Shards) -> Findings:
        if shards.error:
            yield rb.Finding(f"{_WOULD_FAIL}: {shards.error}", shards.first)
        yield from super().found(release, shards)


class AlteredSamples(_SampleRule):
    """`datasets` would drop or change a value in a tar shard that the card's `configs` name."""

    name = "altered-samples"
    severity = "warning"
    hint = _TYPES

    def inspect(self, content: Content) -> Findings:
        if content.container.altered:
            yield rb.Finding(f"datasets.load_dataset would lose a value: {content.container.altered}")

    def found(self, release: Audit, shards: Shards) -> Findings:
        return super().found(release, shards) if shards.declared else iter(())
