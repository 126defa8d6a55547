"""Order, inputs, fingerprints, lock, cache, staging and executors. Never prints, and knows no file format."""
