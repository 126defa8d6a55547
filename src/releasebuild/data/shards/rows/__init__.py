"""The parts of `parquet-pack`: rows are read, given their types, chosen, shuffled on disk, and written."""
