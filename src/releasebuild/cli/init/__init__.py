"""Drafts a first spec from what a folder holds: a model, a dataset of shards, or any other files."""
