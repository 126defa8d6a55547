"""The steps for datasets."""
