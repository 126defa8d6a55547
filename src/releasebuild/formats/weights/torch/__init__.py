"""What `torch.save` writes, read without torch and without running anything that a file names.

`load.read_checkpoint` finds the pickle and the storages. `unpickle` turns the pickle into inert values,
`rebuild` knows those that describe tensors, and `tree` keeps the keys that lead to them.
"""
