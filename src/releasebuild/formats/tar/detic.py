"""The files that Detic's ImageNet-22k loader reads: NumPy arrays, and GNU tar's listing with block numbers."""

import io
import unicodedata
from collections.abc import Iterable, Sequence

from releasebuild.formats.tar.header import BLOCK, Member, encode_name
from releasebuild.formats.tar.scanner import Ending

_ESCAPES = dict(zip("\\\a\b\f\n\r\t\v", "\\abfnrtv", strict=True))
_UNPRINTABLE = frozenset(("Cc", "Cn", "Cs", "Zl", "Zp"))


def render_strings(strings: Sequence[str]) -> bytes:
    return _render_array(strings, "<U")


def render_offsets(files: Iterable[Member], ending: Ending) -> bytes:
    """Block numbers. The loader skips one block from each, and reads up to the next."""
    return _render_array([*(member.data_offset // BLOCK - 1 for member in files), ending.offset // BLOCK], "<i8")


def render_tarlog(members: Iterable[Member], ending: Ending) -> bytes:
    """What `tar -tRf` prints in a UTF-8 locale."""
    lines = [f"block {_listed_block(member)}: {_quote(member.name)}\n" for member in members]
    last = "Block of NULs" if ending.length >= ending.offset + BLOCK else "End of File"
    return "".join([*lines, f"block {ending.offset // BLOCK}: ** {last} **\n"]).encode()


def _render_array(values: Sequence[object], dtype: str) -> bytes:
    import numpy

    file = io.BytesIO()
    numpy.save(file, numpy.array(values, dtype=dtype), allow_pickle=False)
    return file.getvalue()


def _listed_block(member: Member) -> int:
    """GNU tar counts its own long-name records as part of a member, but not PAX records."""
    return member.offset // BLOCK if member.extension == "GNU long name" else member.data_offset // BLOCK - 1


def _quote(name: str) -> str:
    return name if name.isprintable() and "\\" not in name else "".join(map(_quote_character, name))


def _quote_character(character: str) -> str:
    if character in _ESCAPES:
        return "\\" + _ESCAPES[character]
    if unicodedata.category(character) in _UNPRINTABLE:
        return "".join(f"\\{byte:03o}" for byte in encode_name(character))
    return character
