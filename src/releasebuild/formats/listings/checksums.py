"""Lists of digests: written as GNU `sha256sum` does, read as any common tool writes them."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping

from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.listings.names import inner_name
from releasebuild.formats.text.decoding import decode_text

NAME = "SHA256SUMS"
USUAL_NAMES = ("sha256sums", "sha256sums.txt", "sha256sum.txt", "checksums.sha256")
"""What a list that covers its folder is called, in lower case, the most usual first."""
MODEL_SIGNATURE = "model.sig"
MAX_SIZE = 1024**3

_GNU_LINE = re.compile(r"(?P<digest>[0-9a-f]{32,128})[ \t][ *]?(?P<name>.+)", re.IGNORECASE | re.ASCII)
_BSD_LINE = re.compile(
    r"(?P<algorithm>[\w/-]+) ?\((?P<name>.+)\) ?= ?(?P<digest>[0-9a-f]{32,128})\s*", re.IGNORECASE | re.ASCII
)
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_ESCAPE_TABLE = str.maketrans(_ESCAPES)
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}


def render(digests: Mapping[str, str]) -> bytes:
    """One line per name, sorted."""
    return "".join(_render_line(name, digests[name]) for name in sorted(digests)).encode("utf-8", "surrogateescape")


def find_list(names: Iterable[str], *more: str) -> str | None:
    """The list among a folder's names, in any letter case. `more` are last choices."""
    by_lower = {name.lower(): name for name in sorted(names, reverse=True)}
    return next((by_lower[usual] for usual in (*USUAL_NAMES, *more) if usual in by_lower), None)


def signature_names(listing: str) -> list[str]:
    """The files that vouch for a list of this name, which it therefore cannot cover."""
    return [MODEL_SIGNATURE, *(listing + suffix for suffix in (".sig", ".asc", ".gpg", ".minisig"))]


def load(path: str, algorithm: str = "sha256") -> dict[str, str]:
    """Like `parse`, for a list that lies beside its files. A huge file that is given by mistake is refused unread."""
    if os.path.getsize(path) > MAX_SIZE:
        raise FormatError(f"is larger than the limit of {MAX_SIZE >> 30} GiB for a checksum list")
    with open(path, "rb") as file:
        digests = parse(file.read(), algorithm)
    return without_stray_blanks(digests, lambda name: os.path.lexists(os.path.join(os.path.dirname(path), name)))


def without_stray_blanks(digests: dict[str, str], exists: Callable[[str], bool]) -> dict[str, str]:
    """Only the folder can tell whether blanks at the end of a line are an editor's, or part of the name."""
    for name in [name for name in digests if name.endswith((" ", "\t"))]:
        bare = name.rstrip(" \t")
        if bare not in digests and not exists(name):
            digests[inner_name(bare)] = digests.pop(name)
    return digests


def parse(data: bytes, algorithm: str = "sha256") -> dict[str, str]:
    """The lower-case digest of each name. Raises unless there is an entry and every line is understood.

    `algorithm` is a name that `hashlib` knows.
    """
    digits = 2 * hashlib.new(algorithm, usedforsecurity=False).digest_size
    if data:
        reject_placeholder_file(data[:HEAD_SIZE])
    text = decode_text(data, errors="surrogateescape")
    digests: dict[str, str] = {}
    for number, line in enumerate(text.split("\n" if "\n" in text else "\r"), 1):
        line = line.lstrip(" \t\ufeff")  # lists joined with `cat` have byte order marks in the middle
        if not line.strip() or line.startswith(("#", ";")):
            continue
        try:
            name, digest = _parse_line(line, algorithm, digits)
            if digests.setdefault(name, digest) != digest:
                raise FormatError(f"{name} is listed twice, with different digests")
        except FormatError as error:
            raise FormatError(f"line {number}: {error}", error.hint) from None
    if not digests:
        raise FormatError("lists no files, so it verifies nothing")
    return digests


def _render_line(name: str, digest: str) -> str:
    if name == "-":  # which `sha256sum -c` takes for standard input
        name = "./-"
    escaped = name.translate(_ESCAPE_TABLE)
    return f"{digest}  {name}\n" if escaped == name else f"\\{digest}  {escaped}\n"


def _parse_line(line: str, algorithm: str, digits: int) -> tuple[str, str]:
    title = algorithm.upper().replace("SHA", "SHA-")
    entry = line.removeprefix("\\")
    match = _GNU_LINE.fullmatch(entry) or _BSD_LINE.fullmatch(entry)
    if not match:
        raise FormatError("is not a checksum entry", f"an entry is a {title} in hex, two spaces and a path")
    name, digest = match["name"], match["digest"].lower()
    if match.re is _BSD_LINE and match["algorithm"].lower().replace("sha2-", "sha").replace("-", "") not in (
        algorithm,
        f"{algorithm}{digits * 4}",  # OpenSSL's BLAKE2B-512
    ):
        raise FormatError(f"the digest is {match['algorithm']}, not {title}")
    if len(digest) != digits:
        raise FormatError(f"the digest has {len(digest)} hex digits, where a {title} has {digits}")
    # Unix tools escape a backslash in a name, so a bare one is Windows' folder separator.
    return inner_name(name.replace("\\", "/") if entry == line else _unescape(name)), digest


def _unescape(name: str) -> str:
    try:
        return re.sub(r"\\.?", lambda escape: _UNESCAPES[escape[0]], name)
    except KeyError as error:
        raise FormatError(f"{error.args[0]} is not an escape that a name may hold") from None
