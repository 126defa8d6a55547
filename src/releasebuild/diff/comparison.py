"""Everything that differs between two sides: files, values, tensors and rows."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from releasebuild.api.errors import InvalidError, Message
from releasebuild.conventions.data_files import suffixes_of
from releasebuild.data.records import is_table
from releasebuild.diff.changes import Changes, compare, file_changes, listings, sources_of
from releasebuild.diff.contents import AbsentError, Contents, open_side
from releasebuild.diff.models import is_model, read_model, weights_that_differ
from releasebuild.diff.records import Listing, ReleaseRecord, is_revision, list_in, read_record
from releasebuild.diff.rows import RowChanges, compare_rows
from releasebuild.diff.tensors import TensorChanges, compare_tensors
from releasebuild.diff.values import ValueChange, compare_values, states_values
from releasebuild.engine.files.walk import files_below
from releasebuild.engine.lock.record import Lock
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.plugins.code import Code
from releasebuild.spec.model import SpecFile


@dataclass
class Comparison:
    are_models: bool
    files: Changes | None = None
    """Of two locks, all outputs."""
    download: Changes | None = None
    """Of two locks, only the files that their checksum lists name."""
    new_files: Listing = field(default_factory=dict)
    version: str | None = None
    values: Sequence[ValueChange] = ()
    tensors: TensorChanges | None = None
    equal_weight_files: int = 0
    """Those that were not read, so that `tensors` does not count what they hold."""
    rows: Mapping[str, RowChanges] | None = None
    absent_rows: AbsentError | None = None
    """Why `rows` were asked for and are not there."""
    unread: list[str] = field(default_factory=list)
    """Files that differ, and whose bytes were not there to look into."""


@dataclass(frozen=True)
class Comparer:
    spec: SpecFile
    plugins: Callable[[], Iterable[Code]]
    select: str | None = None
    for_notes: bool = False
    rows: bool = False
    key: str | None = None

    def compare(self, *texts: str) -> Comparison:
        """`texts` are the old and the new side, as the user typed them."""
        local = [text for text in texts if "://" not in text and not is_revision(text, self.spec)]
        models = [text for text in local if not self.rows and is_model(text)]
        if len(models) == 2:
            return self._models(*models)
        if lone := [path for path in models if not os.path.isdir(path)]:
            for text in texts:
                if "://" not in text and not os.path.exists(text):
                    read_record(text, self.spec)  # which says so, if it is only misspelt
            hint = "give a model's folder, checkpoint or manifest as the other side"
            raise InvalidError(Message("is a model, and can only be compared with another", lone[0], hint=hint))
        with ExitStack() as stack:
            return self._releases(*(self._side(text, texts[1], stack) for text in texts))

    def _side(self, text: str, new: str, stack: ExitStack) -> tuple[ReleaseRecord, Contents]:
        if self.rows and os.path.isfile(text) and (is_table(text) or tar_suffix(text)):
            name = ".".join([os.path.basename(new).partition(".")[0], *suffixes_of(text)])  # one split for both
            contents = Contents.of_files(text, {name: text})
        elif (self.rows or self.for_notes) and _is_unlisted(text, self.spec):
            contents = _hashed_folder(text)
        else:
            return open_side(text, self.spec, self.plugins, stack)
        return contents.files, contents

    def _models(self, *paths: str) -> Comparison:
        old, new = (read_model(path, self.select) for path in paths)
        found = Comparison(are_models=True, tensors=compare_tensors(old, new))
        if old.files and new.files:
            found.files = found.download = compare(old.files, new.files)
        if all(map(os.path.isdir, paths)):
            was, now = (_hashed_folder(path, bool if self.for_notes else states_values) for path in paths)
            found.values = list(compare_values(was, now, found.unread))
            if self.for_notes:
                found.download, found.new_files = file_changes(was.files, now.files), now.files
        return found

    def _releases(self, *sides: tuple[ReleaseRecord, Contents]) -> Comparison:
        (old, was), (new, now) = sides
        old_files, new_files = listings(old, new, self.spec.root)
        found = Comparison(False, compare(old, new, self.spec.root), file_changes(old_files, new_files), new_files)
        found.version = new.release.version if isinstance(new, Lock) and new.release else None
        # Scores are often only in a source, such as the one that a card is made from.
        before = replace(was, files={**old_files, **sources_of(old, old_files)})
        after = replace(now, files={**new_files, **sources_of(new, new_files)})
        found.values = list(compare_values(before, after, found.unread))
        was, now = replace(was, files=old_files), replace(now, files=new_files)
        if self.for_notes:
            try:
                old_model, new_model, found.equal_weight_files = weights_that_differ(was, now)
                found.tensors = compare_tensors(old_model, new_model)
            except AbsentError as error:
                found.unread.append(error.messages[0].file or "")
        if self.rows:
            try:
                found.rows = compare_rows(was, now, self.key)
            except AbsentError as error:
                found.absent_rows = error
        return found


def _is_unlisted(text: str, spec: SpecFile) -> bool:
    return os.path.isdir(text) and not is_revision(text, spec) and not list_in(text)


def _hashed_folder(path: str, wanted: Callable[[str], bool] = bool) -> Contents:
    return Contents.of_files(path, {name: os.path.join(path, name) for name in files_below(path) if wanted(name)})
