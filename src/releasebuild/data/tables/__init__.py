"""The parts of `table-stats`: reading Parquet, JSON Lines and CSV as `datasets` does, and adding up."""
