"""The files behind a folder's digest. The cache keeps them, so that a reason can name the file that changed."""

from collections.abc import Sequence

from releasebuild.engine.cache.store import Cache
from releasebuild.engine.lock import folding
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.folding import FolderRecord, InputRecord
from releasebuild.engine.lock.record import Lock

_KIND = "listing"

Files = tuple[Sequence[InputRecord], Sequence[FolderRecord]]


class Listings:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._grown = False

    def fold(self, whole: Fingerprint) -> Fingerprint:
        """As the lock has it."""
        inputs = self._fold(whole.inputs, whole.input_folders)
        return _with(whole, inputs, self._fold(whole.tracked, whole.tracked_folders))

    def unfold(self, locked: Fingerprint) -> Fingerprint:
        """File by file, if all its folders are known."""
        inputs = self._unfold(locked.inputs, locked.input_folders)
        return _with(locked, inputs, self._unfold(locked.tracked, locked.tracked_folders))

    def keep_only(self, lock: Lock) -> None:
        if self._grown:
            locked = [record.last_read for record in lock.steps.values() if record.last_read]
            folders = [folder for each in locked for folder in each.folders]
            self._cache.keep_only(_KIND, (folder.sha256 or "" for folder in folders))

    def _fold(self, records: Sequence[InputRecord], folded: Sequence[FolderRecord]) -> Files:
        if folded:
            return records, folded
        listed, groups = folding.split(records)
        folders, texts = [], {}
        for path, files in groups.items():
            text = folding.listing(files)
            texts[digest := folding.digest_of(text)] = text
            folders.append(FolderRecord(path, len(files), sum(file.size for file in files), digest))
        self._cache.put(_KIND, texts)
        self._grown |= bool(texts)
        return listed, folders or ()

    def _unfold(self, listed: Sequence[InputRecord], folders: Sequence[FolderRecord]) -> Files:
        records = list(listed)
        for folder in folders:
            if (text := self._cache.get(_KIND, folder.sha256 or "")) is None:
                return listed, folders
            records += folding.read_listing(text)
        return sorted(records) if folders else listed, ()


def _with(fingerprint: Fingerprint, inputs: Files, tracked: Files) -> Fingerprint:
    return fingerprint._replace(
        inputs=inputs[0], input_folders=inputs[1], tracked=tracked[0], tracked_folders=tracked[1]
    )
