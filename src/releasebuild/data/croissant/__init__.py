"""The parts of `croissant`: which files make each split, their fields, and the document."""
