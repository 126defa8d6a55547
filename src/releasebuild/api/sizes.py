"""Sizes as people write and read them."""

import re

_SIZE = re.compile(r"\s*(\d{1,20})(?:\.(\d{1,20}))?\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE | re.ASCII)


def parse_size(value: object) -> int:
    """The bytes in `1024`, `"5GB"` (5e9), `"512MiB"` or `"1.5 gb"`. Raises ValueError unless that is positive."""
    size = 0
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        size = int(value)
    elif isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        whole, fraction, prefix, binary = match.groups("")
        unit = (1024 if binary else 1000) ** ("kmgtp".index(prefix.lower()) + 1 if prefix else 0)
        size = int(whole + fraction) * unit // 10 ** len(fraction)
    if size <= 0:
        raise ValueError(f"{value!r} is not a size")
    return size


def format_size(size: float) -> str:
    """Decimal units for messages: `412 B`, `2.2 GB`."""
    if size < 1000:
        return f"{size:.0f} B"
    for unit in ("kB", "MB", "GB", "TB"):
        size /= 1000
        if size < 999.95:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:.1f} PB"
