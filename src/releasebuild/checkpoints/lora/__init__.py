"""A LoRA adapter and its base, as one source of weights.

`source` finds the two and joins their folders. `merge` places each tensor of the adapter, and `tying` settles what
that means for an output layer that shares the embedding. No value is computed until a shard is written.
"""
