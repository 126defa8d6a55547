"""Files on disk: their paths, stamps and digests, and which of them an entry selects."""
