"""Where the bytes of a file come from: this disk, a copy inside the store, or an earlier release."""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from releasebuild.api.errors import Message, ReleaseError
from releasebuild.api.store import AlteredError, LockedFile, Progress, Repository, Store, StoredFile
from releasebuild.api.wording import listing
from releasebuild.engine.lock.record import Lock
from releasebuild.spec.model import Spec
from releasebuild.spec.published import Place, target_places
from releasebuild.stores import errors_about
from releasebuild.stores.published import PublishedFiles
from releasebuild.stores.transfer import no_progress, retrying


class Supply:
    """`places` are the releases of `--from`. What it downloads stays after a failure, so the next run carries on."""

    def __init__(self, spec: Spec, lock: Lock, places: Sequence[Place]) -> None:
        self._earlier = PublishedFiles(places, spec.local_plugins)
        # The targets may have an absent list already.
        self._current = PublishedFiles(list(target_places(spec).values()), spec.local_plugins)
        inputs = (file for record in lock.steps.values() if record.fingerprint for file in record.fingerprint.files)
        self._sizes = {file.sha256: file.size for file in inputs} | {f.sha256: f.size for f in lock.outputs.values()}
        self._folder = os.path.join(spec.file.state, "publishing")
        self.problems = self._earlier.problems

    def __enter__(self) -> "Supply":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._earlier.close()
        self._current.close()
        if not error:
            shutil.rmtree(self._folder, ignore_errors=True)

    def size_of(self, file: LockedFile) -> int:
        """Of an absent file. The lock knows it, unless it has only the sum of the file's folder."""
        if file.sha256 in self._sizes:
            return self._sizes[file.sha256]
        for published in (self._earlier, self._current):
            for original, size in published.find(file.sha256):
                if size == -1:
                    raise AlteredError(original)
                if size is not None:
                    return size
        return os.path.getsize(self.on_disk(file, no_progress).location)

    def original(self, file: LockedFile, store: Store, progress: Progress) -> StoredFile | None:
        """The published file to send in its place: one that the store can copy or, if this one is absent, any."""
        # Outside a repository, publishing over a release destroys its files.
        own = None if isinstance(store, Repository) else store.canonical_address()
        found = [one for one in self._earlier.find(file.sha256) if not own or one[0].store.canonical_address() != own]
        usable = [one for one in found if store.can_copy(one[0])] or (found if found and file.is_absent else [])
        if not usable:
            return None
        original, size = usable[0]
        with errors_about(original.url), suppress(FileNotFoundError):
            held = partial(original.store.holds, file._replace(name=original.name))
            if size is None or (size == file.size and retrying(held, progress) is not False):
                return original
        raise AlteredError(original)

    def on_disk(self, file: LockedFile, progress: Progress) -> LockedFile:
        """The file itself or, if it is absent, a verified download of it."""
        if not file.is_absent:
            return file
        location = os.path.join(self._folder, file.sha256)
        if not any(one.fetch(file.sha256, location, progress, file.name) for one in (self._earlier, self._current)):
            raise self.unavailable([file.name])
        return file._replace(location=location)

    def unavailable(self, names: Iterable[str]) -> ReleaseError:
        hint = "name another release that has them with --from, or publish from a machine that has them"
        message = f"these files are not on this disk, and no other release from --from has them: {listing(names)}"
        return ReleaseError(Message(message, hint=hint), *self.problems)
