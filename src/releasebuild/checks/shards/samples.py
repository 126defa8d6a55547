"""The rules for the samples that `webdataset-pack` is about to write. They get the `Packing`."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.conventions.sample_features import FIRST_SAMPLES, Feature, UnloadableError, find_misfit, infer_feature
from releasebuild.conventions.splits import split_word
from releasebuild.data.shards.samples.gathering import Packing, Sample


class NoClass(rb.Rule):
    """`classes` is set, but a file is not in the folder of a class."""

    name = "no-class"
    gate = "webdataset-pack"
    hint = "move it into the folder of its class, or exclude it"

    def check(self, packing: Packing) -> Iterator[rb.Finding]:
        if not (names := packing.classes):
            return
        outer = {"", *map(posixpath.dirname, {sample.folder for sample in packing.samples})}
        strays = [sample for sample in packing.samples if sample.folder in outer]
        for sample in strays:
            yield rb.Finding("lies beside the folders of the classes, not in one", sample.spelled)
        if not strays and (len(names) == 1 or all(split_word(name) == name.lower() for name in names)):
            hint = "leave classes out, and give the labels in a table"
            yield rb.Finding(f"the files lie in {listing(names)}, not in a folder for each class", hint=hint)


class ClassCase(rb.Rule):
    """Two classes differ only in letter case, such as `train/Cat` and `val/cat`.

    In one folder, `a` and `A` are two letters, and pass.
    """

    name = "class-case"
    gate = "webdataset-pack"
    severity = "warning"
    hint = "rename one, if they are one class"

    def check(self, packing: Packing) -> Iterator[rb.Finding]:
        places: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for parent, name in map(posixpath.split, sorted({s.folder for s in packing.samples if packing.classes})):
            places[name.casefold()][name].add(parent)
        for spellings in places.values():
            if len(spellings) > 1 and not set.intersection(*spellings.values()):
                yield rb.Finding(f"{listing(spellings)} are different classes, but differ only in letter case")


class MixedExtensions(rb.Rule):
    """The samples differ in their extensions. `datasets` cannot load them together."""

    name = "mixed-extensions"
    gate = "webdataset-pack"
    severity = "warning"
    hint = "datasets needs the same extensions in every sample: rename, convert or exclude the odd ones"

    def check(self, packing: Packing) -> Iterator[rb.Finding]:
        shapes: dict[frozenset[str], list[Sample]] = {}
        for sample in packing.samples:
            shapes.setdefault(frozenset(dict(sample.files)), []).append(sample)
        if len(shapes) > 1:
            kinds = [
                f"{len(alike):,} with {'+'.join(sorted(shape))} (such as {alike[0].spelled})"
                for shape, alike in sorted(shapes.items(), key=lambda item: -len(item[1]))
            ]
            yield rb.Finding(f"the samples differ in their extensions: {listing(kinds, 5)}")


class MixedColumns(rb.Rule):
    """`datasets` would change or refuse a row of the table. It takes the columns and types from five samples.

    Any split may be the one that sets the types, since the card orders them.
    """

    name = "mixed-columns"
    gate = "webdataset-pack"
    severity = "warning"
    hint = 'make all rows alike: write 1.0 among fractions, and "" for null text'

    def check(self, packing: Packing) -> Iterator[rb.Finding]:
        if not packing.table:
            return
        features: list[Feature] = []
        for shards in packing.shards.values():
            first = [sample.row for sample in shards[0][:FIRST_SAMPLES] if sample.row]
            try:
                if (feature := infer_feature([row.values for row in first])) not in features:
                    features.append(feature)
            except UnloadableError as error:
                lines = ", ".join(str(row.line) for row in first)
                yield rb.Finding(f"{error}, rows {lines}, so datasets would fail", packing.table)
        told = set()
        for row in (sample.row for sample in packing.samples if sample.row):
            for feature in features:
                if (misfit := find_misfit(row.values, feature)) and misfit.place not in told:
                    told.add(misfit.place)
                    outcome = "fail" if misfit.fatal else "drop or change it"
                    yield rb.Finding(f"in row {row.line}, {misfit}, so datasets would {outcome}", packing.table)
