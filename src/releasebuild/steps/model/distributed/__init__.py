"""The parts of `torch-distributed-convert`."""
