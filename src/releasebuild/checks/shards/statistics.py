"""The rules for what the members say. Those for one shard get its `Meter`, and the others get the `Dataset`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.data.shards.statistics.checks import examples_of
from releasebuild.data.shards.statistics.measure import Meter
from releasebuild.data.shards.statistics.totals import Dataset, Split
from releasebuild.formats.errors import COPY_AGAIN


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


class CutShard(rb.Rule):
    """A shard has no end marker, and its only sample lacks a member that the samples of other shards have."""

    name = "cut-shard"
    gate = "webdataset-stats"
    hint = COPY_AGAIN

    def check(self, dataset: Dataset) -> Iterator[rb.Finding]:
        for split in (split for split in dataset.splits if split.unmarked):
            usual = _in_every_sample([split]) or _in_every_sample(dataset.splits)
            for shard, measurement in split.unmarked.items():
                if lacking := sorted(usual.difference(measurement["extensions"])):
                    cause = f"its last sample, {measurement['lone_key']}, lacks the {listing(lacking)} of other shards"
                    yield rb.Finding(f"is truncated: it has no end-of-archive marker, and {cause}", shard)


def _in_every_sample(splits: Sequence[Split]) -> set[str]:
    """The extensions, leaving aside the shards that may be cut."""
    unmarked = [measurement for split in splits for measurement in split.unmarked.values()]
    counts = sum((split.extension_counts for split in splits), Counter[str]())
    counts -= Counter(extension for measurement in unmarked for extension in measurement["extensions"])
    samples = sum(split.samples for split in splits) - len(unmarked)
    return {extension for extension, count in counts.items() if count == samples}


class SharedId(rb.Rule):
    """Two splits have the same id under different categories, and `object_scope` is not set."""

    name = "shared-id"
    gate = "webdataset-stats"
    severity = "warning"
    hint = 'if an id means one thing in every category, set object_scope = "global"; if not, "category"'

    def check(self, dataset: Dataset) -> Iterator[rb.Finding]:
        for first, second in combinations(dataset.splits, 2):
            if first.by_category and "object_scope" not in dataset.options and not dataset.leaked(first, second):
                ids = {id_ for _, id_ in first.labelled_ids}.intersection(id_ for _, id_ in second.labelled_ids)
                if ids := ids.difference(dataset.allowed, (id_ for _, id_ in first.objects & second.objects)):
                    ids_shown = examples_of(ids, "id", listed=dataset.options["list_objects"])
                    names = f"{first.name} and {second.name}"
                    yield rb.Finding(f"splits {names} share, under different categories, {ids_shown}")
