"""The parts of `webdataset-pack`. Files become samples, which are labelled, placed in shards, and written."""
