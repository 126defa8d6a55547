"""File formats: bytes in, values out. Nothing here knows the engine or the plugin API."""
