"""Text files as people really save them."""

import codecs

from releasebuild.formats.errors import FormatError


def decode_text(data: bytes, *, errors: str = "strict") -> str:
    """Decode UTF-8, or UTF-16 with a byte order mark (PowerShell's `>`). The mark goes, and CRLF becomes LF."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(f"is not UTF-8 text (line {line})", "save it as UTF-8") from None
    return text.replace("\r\n", "\n")
