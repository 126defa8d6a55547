"""The rules of the steps that write, index and measure shards. Each family's module says what its rules are given."""

GATES = ("tar-index", "webdataset-pack", "webdataset-stats")
FAMILIES = ("archives", "contents", "metadata", "splits", "samples", "takedowns")
