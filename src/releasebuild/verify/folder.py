"""Verifying the files in a folder against a checksum list, or against the manifest of an unpacked archive."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from releasebuild.api.errors import Message, ReleaseError
from releasebuild.engine.executors.threads import Pool
from releasebuild.engine.files.hashing import hash_files
from releasebuild.engine.files.walk import files_below
from releasebuild.engine.report.events import Meter
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums, manifest
from releasebuild.posix import cpu_count
from releasebuild.verify.report import Report, compare

_SIGNATURE_SUFFIXES = (".sig", ".asc", ".gpg", ".minisig")
_SPEC_FILES = ("release.toml", "release.schema.json")
"""They lie beside a release that is built in place, and no build lists them."""


def find_listing(folder: str) -> str:
    """The path of the file that says what the folder should hold."""
    names = {name.lower(): name for name in sorted(os.listdir(folder), reverse=True)}
    for usual in (*checksums.USUAL_NAMES, manifest.NAME):
        if usual in names:
            return os.path.join(folder, names[usual])
    hint = "if the checksum file has another name or place, or this is an archive's folder, give that file's path"
    raise ReleaseError(Message(f"has no SHA256SUMS and no {manifest.NAME}", folder, hint=hint))


def verify_listing(path: str, meter: Meter) -> Report:
    folder, own_name = os.path.split(path)
    expected = _load(path)
    # A list cannot cover itself, though `sha256sum * > SHA256SUMS` tries to, nor its signature.
    expected.pop(own_name, None)
    uncovered = {own_name, *(own_name + suffix for suffix in _SIGNATURE_SUFFIXES), *_SPEC_FILES}
    unlisted = set(files_below(folder or os.curdir)) - uncovered - expected.keys()
    if manifest.NAME in unlisted:  # an unpacked archive may hold a list that covers only some of its files
        with suppress(FormatError, OSError):
            more = _load(os.path.join(folder, manifest.NAME))
            if own_name in more:
                expected = {**more, **expected}
                unlisted -= {manifest.NAME, *more}
    found: dict[str, str | None] = dict.fromkeys(unlisted)
    errors: list[Message] = []
    for name, outcome in sorted(_hash_all(folder, expected, meter).items()):
        if not isinstance(outcome, OSError):
            found[name] = outcome
        elif not isinstance(outcome, FileNotFoundError | NotADirectoryError):
            errors.append(Message(f"cannot be read: {outcome.strerror}", os.path.join(folder, name)))
            del expected[name]  # it is not known to be changed or missing
    return compare(path, expected, found, errors)


def _load(path: str) -> dict[str, str]:
    if os.path.basename(path) != manifest.NAME:
        return checksums.load(path)
    with open(path, "rb") as file:
        manifest.refuse_oversize(os.fstat(file.fileno()).st_size)
        return {entry.path: entry.sha256 for entry in manifest.parse(file.read())}


def _hash_all(folder: str, names: Iterable[str], meter: Meter) -> dict[str, str | OSError | None]:
    """Each name's digest, the reason why it cannot be read, or None for something that is not a file."""
    outcomes: dict[str, str | OSError | None] = {}
    sizes = {}
    for name in names:
        try:
            status = os.stat(os.path.join(folder, name))
        except OSError as error:
            outcomes[name] = error
        else:
            outcomes[name] = None
            if stat.S_ISREG(status.st_mode):  # opening a FIFO would block
                sizes[name] = status.st_size
    meter.extend(sum(sizes.values()))
    waiting = iter(sorted(sizes, key=sizes.__getitem__, reverse=True))

    # One loop per core, as a future per file costs more than hashing a small one. The largest go first, so that no
    # core is left alone with one at the end.
    def work() -> None:
        for name in waiting:
            [outcomes[name]] = hash_files([os.path.join(folder, name)], meter.advance)

    with Pool(cpu_count()) as pool:
        for worker in [pool.submit(work) for _ in range(cpu_count())]:
            pool.result(worker)
    return outcomes
