"""Whether a JPEG, PNG or WebP file is whole, without decoding it."""

import re

FORMATS = {"jpg": "JPEG", "jpeg": "JPEG", "png": "PNG", "webp": "WebP"}
"""By extension."""

_JPEG_END = b"\xff\xd9"
_PNG_END = b"IEND\xaeB`\x82"
_START_OF_SCAN = 0xDA
_OTHER_IMAGE = re.compile(rb"GIF8[79]a|BM....\0\0\0\0|II\*\0|MM\0\*|....ftyp(avif|heic|mif1)", re.DOTALL)


def format_of(data: bytes) -> str | None:
    """By content, as decoders go: scraped images are often named for another format."""
    if data.startswith(b"\xff\xd8\xff"):
        return "JPEG"
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        return "PNG"
    return "WebP" if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8) else None


def is_other_image(data: bytes) -> bool:
    return _OTHER_IMAGE.match(data) is not None


def is_whole(format_: str, data: bytes, size: int) -> bool:
    """`data` is the file, or its start followed by its end. Cameras and editors append data, which is no fault."""
    if format_ == "JPEG":
        return data.endswith(_JPEG_END) or data.rfind(_JPEG_END) > _start_of_scan(data)
    if format_ == "PNG":
        return data.rfind(_PNG_END) > 0
    return int.from_bytes(data[4:8], "little") + 8 <= size


def _start_of_scan(data: bytes) -> int:
    """Where the segments end. One of them may hold a thumbnail, whose end marker is not the picture's."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != _START_OF_SCAN:
        at += 1 if data[at + 1] == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return at
