"""What the real libraries say of a release. They run in a child process, whose code is in `releasebuild.loaders`."""

GATES = ("load-check", "inference-check")
FAMILIES = ("rules",)
