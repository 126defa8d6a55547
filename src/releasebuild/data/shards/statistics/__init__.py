"""The parts of `webdataset-stats`."""
