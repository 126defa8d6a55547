"""The state folder: the disposable SQLite store, the digests in it, and the build's mutex."""
