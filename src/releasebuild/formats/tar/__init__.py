"""Tar archives, and the WebDataset convention on top of them."""
