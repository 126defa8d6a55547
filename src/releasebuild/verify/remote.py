"""Verifying a published copy, which is read and not stored."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from releasebuild.api.pins import without_secrets
from releasebuild.api.store import DeniedError, Progress, Store, StoreError
from releasebuild.engine.report.events import Reporter
from releasebuild.formats.chunk_stream import ChunkStream
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.plugins.code import Code
from releasebuild.publishing.transfer import Transfer
from releasebuild.stores import open_store, split_url
from releasebuild.stores.release import open_release, read_recorded, require_existing
from releasebuild.stores.transfer import digest_of, no_progress, stream
from releasebuild.verify.archive import verify_archive
from releasebuild.verify.report import Verification, check_pinned_digest, compare, is_never_extra, reported


def verify_url(
    url: str, sha256: str | None, local_plugins: Callable[[], Iterable[Code]], reporter: Reporter, *, strict: bool
) -> Verification:
    """Verify a folder, a list, or an archive that is named as one. `sha256` is the list's digest or the archive's."""
    transfer = Transfer("verify", reporter)
    folder, name = split_url(url)
    if tar_suffix(name):
        with open_store(folder, local_plugins, without_secrets(url)) as store:
            require_existing(store)
            pin = sha256 or _listed_digest(store, name)
            return transfer.each("hashing", partial(_verify_archive, store, pin), {name: 0})[name]
    with open_release(url, sha256, local_plugins) as source:
        if strict and source.sizes is None:
            raise StoreError("cannot be listed, so --strict cannot show that it has no extra file")
        listed, sizes = source.checksums, source.sizes_of(source.checksums)
        digests = transfer.each("hashing", lambda name, bar: digest_of(source.store, name, bar, listed[name]), sizes)
    found = {name: digest for name, digest in digests.items() if digest}
    unlisted = [name for name in source.sizes or () if name not in listed and not is_never_extra(name, source.listing)]
    expected = {name: checksum.digest for name, checksum in listed.items()}
    return compare(source.listing if source.data is not None else "the repository", expected, found, unlisted)


def _listed_digest(store: Store, name: str) -> str | None:
    """From the list beside a file, if there is one."""
    with suppress(DeniedError, FormatError):  # other ways in which a web server says that it has no such file
        if data := read_recorded(store, checksums.NAME):
            return checksums.without_stray_blanks(checksums.parse(data), lambda _: False).get(name)
    return None


def _verify_archive(store: Store, sha256: str | None, name: str, progress: Progress) -> Verification:
    """One download serves both the manifest and the digest of the whole."""
    whole = hashlib.sha256()

    def download() -> Iterator[bytes]:
        try:
            for chunk in filter(None, stream(store, name, progress)):
                if sha256:
                    whole.update(chunk)
                yield chunk
        except FileNotFoundError:
            raise StoreError("there is no such file", hint="if it is a folder, end the URL with /") from None

    chunks = download()
    with io.BufferedReader(ChunkStream(chunks)) as file:
        report = reported(name, lambda: verify_archive(file, name, no_progress, pinned=bool(sha256)))
    if not sha256:
        return report
    for _ in chunks:  # what a fault, or the lack of a manifest, left unread
        pass
    return check_pinned_digest(report, sha256, whole.hexdigest())
