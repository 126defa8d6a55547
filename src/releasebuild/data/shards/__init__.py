"""The parts of the steps for tar shards: a folder for each step, and beside them what they share."""
