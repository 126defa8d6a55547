"""The parts of `tar-index`."""
