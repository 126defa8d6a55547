"""Reading and writing shards: a folder for each step, and `packing` for what the two packing steps share."""
