"""The work of the steps for shards, which joins `data.shards` to the rules. It is imported when a step runs."""
