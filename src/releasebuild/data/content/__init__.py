"""What `data-check` reads: the rows of tables, the samples of shards, and loose files."""
