"""The rules for what the options of `webdataset-stats` ask of one shard's members. They get its `Meter`."""

from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.data.shards.statistics.measure import Meter


class EmptyMember(rb.Rule):
    """A member has no bytes."""

    name = "empty-member"
    gate = "webdataset-stats"

    def check(self, meter: Meter) -> Iterator[rb.Finding]:
        for member in meter.empty:
            yield rb.Finding(f"{member} is empty")


class MissingMetadata(rb.Rule):
    """Some samples lack the member or the field that `category`, `category_member` or `object` names."""

    name = "missing-metadata"
    gate = "webdataset-stats"
    severity = "warning"

    def check(self, meter: Meter) -> Iterator[rb.Finding]:
        samples = meter.summary.samples
        for extension, labels in meter.labels.items():
            for member, field in labels.lacking:
                yield rb.Finding(f"{member} lacks the field {field}", hint=f"samples without {field} get no label")
            if (missing := samples - labels.members) > 0:
                which = f"{missing:,} of its {samples:,}" if labels.members else "its"
                yield rb.Finding(f"{which} samples have no {extension} member", hint=f"add the {extension} members")
