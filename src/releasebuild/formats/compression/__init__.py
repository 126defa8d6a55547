"""Compressed streams, written and read in flat memory."""
