"""Each split's `dataset_info.json`: what the dataset's authors say of it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.data.shards.statistics.totals import Split
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.labels import read_info

NAME = "dataset_info.json"


def info_files(inputs: Sequence[rb.InputFile]) -> list[rb.InputFile]:
    return [file for file in inputs if os.path.basename(file.name).lower() == NAME]


class DatasetInfo:
    """The files of all splits. Splits that share a folder share its file."""

    def __init__(self, ctx: rb.Context, splits: Sequence[Split]) -> None:
        self._ctx, fields = ctx, ctx.options.get("info_fields", ())
        self._splits: dict[rb.InputFile, list[Split]] = {}
        files = {_folder_of(file): file for file in info_files(ctx.inputs)}
        for split in splits:
            folder = os.path.commonpath(list(map(_folder_of, split.shards)))
            if folder in files:
                self._splits.setdefault(files[folder], []).append(split)
            elif fields and os.path.exists(os.path.join(folder, NAME)):
                ctx.warn(f"the {NAME} of split {split.name} is not read", hint="add it to the step's inputs")
        self._documents = {file: self._read(file, is_needed=bool(fields)) for file in self._splits}
        stated = {split.name: self._documents[file] for file, owners in self._splits.items() for split in owners}
        self.fields = {s.name: {field: stated.get(s.name, {}).get(field) for field in fields} for s in splits}
        """What is copied into each split's statistics."""

    def check_counts(self, key: str) -> None:
        for file, splits in self._splits.items():
            stated, actual = self._documents[file].get(key), sum(split.samples for split in splits)
            if stated is not None and stated != actual and str(stated).strip() != str(actual):
                self._ctx.warn(f"says {key} is {stated}, but the shards hold {actual}", file=file)

    def _read(self, file: rb.InputFile, *, is_needed: bool) -> Mapping[str, Any]:
        try:
            with file.open() as stream:
                return read_info(stream)
        except FormatError as error:
            if is_needed:
                raise rb.StepError(str(error), file=file, hint=error.hint) from None
            self._ctx.warn(str(error), file=file, hint=error.hint)
            return {}


def _folder_of(file: rb.InputFile) -> str:
    return os.path.dirname(os.path.normpath(file.place))
