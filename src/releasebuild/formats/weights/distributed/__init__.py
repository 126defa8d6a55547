"""Checkpoints that many ranks saved together, read without torch.

`discovery.find_saves` recognises them among files, and `load.read_save` reads one with the module of its kind.
"""
