"""The spec for a dataset."""
