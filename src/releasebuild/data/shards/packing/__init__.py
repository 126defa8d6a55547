"""What both packing steps share: their options, the choice of splits and shards, and takedowns."""
