"""Sending a locked release to a store, and getting it back verified."""
