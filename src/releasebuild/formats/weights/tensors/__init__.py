"""Tensors in files, whichever format describes them: where their values lie, and how to read them."""
