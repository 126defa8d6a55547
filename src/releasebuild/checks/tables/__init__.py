"""The rules of `table-stats`, and those of the option `labels`, which `webdataset-stats` has too."""

GATES = ("table-stats", "webdataset-stats")
FAMILIES = ("loading", "labels")
