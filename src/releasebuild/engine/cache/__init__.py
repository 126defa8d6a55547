"""The state folder: the SQLite store, the digests in it, and the build's mutex."""
