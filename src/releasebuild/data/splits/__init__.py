"""What the statistics of shards and of tables share: splits, their counts and categories, and leaks between them."""
