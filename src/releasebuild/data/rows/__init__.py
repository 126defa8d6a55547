"""Rows, whatever their format: the one reader, their keys and digests, and their overlap with benchmarks."""
