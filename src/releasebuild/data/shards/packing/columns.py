"""Whether `datasets` keeps every row as it is."""

from collections.abc import Iterator, Sequence

from releasebuild.conventions.sample_features import FIRST_SAMPLES, Feature, UnloadableError, find_misfit, infer_feature
from releasebuild.formats.findings import Finding, Rule
from releasebuild.formats.text.rows import Row

_MIXED_COLUMNS = Rule(
    "mixed-columns",
    fatal=False,
    hint='it takes the columns from five samples, so make all rows alike: write 1.0 among fractions, "" for null text',
)

Shards = Sequence[Sequence[Row]]


def judge_columns(table: str, splits: Sequence[Shards]) -> Iterator[Finding]:
    """One finding for each column. Any split may be the one that sets the types, since the card orders them."""
    features: list[Feature] = []
    for shards in splits:
        first = shards[0][:FIRST_SAMPLES]
        try:
            if (feature := infer_feature([row.values for row in first])) not in features:
                features.append(feature)
        except UnloadableError as error:
            lines = ", ".join(str(row.line) for row in first)
            yield _MIXED_COLUMNS(f"{error}, rows {lines}, so datasets would fail", table)
    told = set()
    for row in (row for shards in splits for rows in shards for row in rows):
        for feature in features:
            if (misfit := find_misfit(row.values, feature)) and misfit.place not in told:
                told.add(misfit.place)
                outcome = "fail" if misfit.fatal else "drop or change it"
                yield _MIXED_COLUMNS(f"in row {row.line}, {misfit}, so datasets would {outcome}", table)
