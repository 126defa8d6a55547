"""The kinds of data file, apart from their parsers, which a build with nothing to do does not import."""

LANGUAGES = {".json": "JSON", ".toml": "TOML", ".yaml": "YAML", ".yml": "YAML"}
KNOWN_SUFFIXES = f"names end in {', '.join(LANGUAGES)}"
