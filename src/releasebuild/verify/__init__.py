"""Whether a download is exactly what was released. It needs no spec, trusts no cache, and writes nothing."""
