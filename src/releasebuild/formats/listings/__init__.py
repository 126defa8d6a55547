"""Lists of a release's files: checksums, manifests, and the names in them."""
