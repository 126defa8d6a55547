"""What `release-check` looks for: in the set of files, and inside each one."""

GATES = ("release-check",)
FAMILIES = ("policy", "layout", "contents", "checksum_lists", "cards", "dataset", "unloadable")
