"""The rules of the steps for shards, and of `croissant`. Each family's module says what its rules are given."""

GATES = ("croissant", "parquet-pack", "tar-index", "webdataset-pack", "webdataset-stats")
FAMILIES = ("archives", "contents", "statistics", "samples", "rows", "takedowns", "croissant")
