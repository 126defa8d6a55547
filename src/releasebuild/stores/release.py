"""A published release as `fetch` and `verify` find it. Nothing that the store says is trusted."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from releasebuild.api.errors import blame
from releasebuild.api.patterns import Patterns
from releasebuild.api.pins import without_secrets
from releasebuild.api.store import Checksum, DeniedError, Repository, Store, StoreError
from releasebuild.api.wording import listing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.formats.listings.names import inner_name, refuse_clashes
from releasebuild.plugins.code import Code
from releasebuild.stores import open_store, split_url
from releasebuild.stores.transfer import retrying, stream

OLD_LIST = f".{checksums.NAME}.old"
"""Where the list of a release that is being replaced waits, until the new list is there."""
NEW_LIST = f".{checksums.NAME}.new"
"""Where the list of a release that is being published waits. It tells other publishers whose turn it is."""
MAX_SIZE = 128 << 20
"""Of a list or a signature, which are held in memory."""
_READINGS = 6


class PublishedRelease(NamedTuple):
    store: Store
    listing: str
    """The name that the list has, or would have."""
    data: bytes | None
    """The list, or None for a repository whose own digests stand in for one."""
    checksums: Mapping[str, Checksum]
    sizes: Mapping[str, int] | None
    """Of all that is there, listed or not, if the store tells."""

    def sizes_of(self, names: Iterable[str]) -> dict[str, int]:
        """0 where it is unknown."""
        return {name: (self.sizes or {}).get(name, 0) for name in names}


@contextmanager
def open_release(
    url: str, sha256: str | None, local_plugins: Callable[[], Iterable[Code]]
) -> Iterator[PublishedRelease]:
    """`url` is that of a folder, or of its list. `sha256` is the digest that the list must have."""
    url, name = split_list_name(url)
    with open_store(url, local_plugins) as store:
        yield read_release(store, without_secrets(url), name, sha256)


def split_list_name(url: str) -> tuple[str, str | None]:
    folder, base = split_url(url)
    return (folder, base) if base.lower() in checksums.USUAL_NAMES else (url, None)


def read_release(store: Store, title: str, name: str | None = None, sha256: str | None = None) -> PublishedRelease:
    """`name` is the list's, if it is known."""
    sizes = list_files(store)
    name = name or checksums.find_list(sizes or ()) or checksums.NAME
    data = read_confirmed(store, name, Checksum(sha256)) if sha256 else read_recorded(store, name)
    if data is not None and sha256 and (actual := Checksum.of(data).digest) != sha256:
        raise StoreError(f"its {name} has the SHA-256 {actual}, not {sha256}")
    with blame(f"{title.rstrip('/')}/{name}", FormatError):
        expected = _own_checksums(store, sizes, name, sha256) if data is None else parse_list(store, name, data)
        refuse_clashes([name, *expected])
    return PublishedRelease(store, name, data, expected, sizes)


def require_existing(store: Store) -> None:
    """A repository that is missing looks empty, which only a publisher may accept."""
    if isinstance(store, Repository) and not store.commit_id():
        hint = "if it is private, log in with `hf auth login`, or set HF_TOKEN"
        raise StoreError("there is no such repository, or it has no such revision", hint=hint)


def list_files(store: Store) -> Mapping[str, int] | None:
    require_existing(store)
    with suppress(DeniedError):  # many a public bucket cannot be listed
        return retrying(store.files)
    return None


def included(names: Collection[str], include: Sequence[str]) -> set[str]:
    """The last pattern that matches decides. Unlike in .gitignore, a `!` also works inside a folder that is taken."""
    for pattern in include:
        if not pattern.startswith("!") and not any(map(Patterns([pattern]).matches, names)):
            raise StoreError(f"has no file that matches {pattern}", hint=f"it has {listing(sorted(names))}")
    rules = [(Patterns([pattern.removeprefix("!")]), not pattern.startswith("!")) for pattern in reversed(include)]
    otherwise = not any(takes for _, takes in rules)
    return {name for name in names if next((takes for rule, takes in rules if rule.matches(name)), otherwise)}


def read_recorded(store: Store, name: str) -> bytes | None:
    """Like `read_confirmed`, insisting on the checksum that the server has on record, if it has one."""
    recorded = None
    with suppress(FileNotFoundError, DeniedError):  # reading the file says more about why
        recorded = retrying(lambda: store.checksum(name))
    return read_confirmed(store, name, recorded, insist=True)


def read_confirmed(store: Store, name: str, expected: Checksum | None = None, *, insist: bool = False) -> bytes | None:
    """A small file that no list covers, or None if it is not there.

    A reading counts if it has the expected checksum or, unless one is insisted on, if the next reading is the same.
    """
    previous = None
    for _ in range(_READINGS):
        buffer = bytearray()
        try:
            for chunk in stream(store, name):
                buffer += chunk
                if len(buffer) > MAX_SIZE:
                    raise StoreError(f"its {name} is larger than the limit of {MAX_SIZE >> 20} MiB")
        except FileNotFoundError:
            return None
        data = bytes(buffer)
        if (expected and expected.matches([data])) or (data == previous and not (expected and insist)):
            return data
        previous = data
    raise StoreError(f"its {name} arrives damaged every time")


def parse_list(store: Store, name: str, data: bytes) -> dict[str, Checksum]:
    def is_there(listed: str) -> bool:
        with suppress(FileNotFoundError, DeniedError):
            next(stream(store, listed), None)
            return True
        return False

    digests = checksums.without_stray_blanks(checksums.parse(data), is_there)
    digests.pop(name, None)  # a list cannot cover itself, though `sha256sum * > SHA256SUMS` tries to
    if not digests:
        raise FormatError("lists no files, so it verifies nothing")
    return {listed: Checksum(digest) for listed, digest in digests.items()}


def _own_checksums(store: Store, sizes: Mapping[str, int] | None, name: str, pin: str | None) -> dict[str, Checksum]:
    names = set(sizes or ()) - {".gitattributes"}  # which every new repository has
    if pin or not names or names & {OLD_LIST, NEW_LIST} or not isinstance(store, Repository):
        hint = "check the version, and name the release's folder, not a file. An unfinished release has no list."
        raise StoreError(f"has no {name}", hint=hint)
    return {inner_name(other): checksum for other in sizes or () if (checksum := store.checksum(other))}
