"""`release.lock`: its records, reading and writing it, and who owns which file."""
