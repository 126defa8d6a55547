"""The steps for tar shards: statistics with the checks that their samples allow, and indexes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice

from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.conventions.cards import CARD
from releasebuild.conventions.data_files import FORMATS, MEDIA, is_data
from releasebuild.conventions.sample_features import UnloadableError, altered_values, decode_samples, feature_of_shard
from releasebuild.data.shards.statistics import dataset_info
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.samples import split_name
from releasebuild.formats.tar.scanner import Scanner
from releasebuild.scaffold import sections
from releasebuild.scaffold.draft import Draft, entry
from releasebuild.scaffold.globs import globs
from releasebuild.scaffold.tree import FileTree, common_folder

COMMENT = "Counts the samples, and fails on a damaged shard or member."

_SHARDS_READ = 4
_MEMBERS_READ = 1000
"""Of each split, and of each of those shards, to see what a sample has."""
_SAMPLES_DECODED = 300

Sample = Collection[str]
"""Its extensions."""


def add_shards(
    draft: Draft,
    released: FileTree,
    splits: Mapping[str, Sequence[str]],
    present: Collection[str],
    shards: Sequence[str],
    output: str,
) -> str | None:
    """Returns the split that the card must list last, if any: `datasets` takes the columns of all from that one."""
    draft.table("inputs.shards", root=".", include=[entry(glob) for glob in globs(shards, present, wide=True)])
    infos = [entry(file.name) for file in dataset_info.info_files(list(released.files.values()))]
    if infos:
        draft.table("inputs.infos", root=".", include=infos)
    inputs = ["@shards", *(["@infos"] if infos else [])]
    draft.table("steps.stats", COMMENT, uses="webdataset-stats", inputs=inputs, splits=anchored(splits))
    samples = {}
    for split, patterns in anchored(splits).items():
        names = _spread(list(filter(Patterns(patterns).matches, shards)))
        samples[split] = [sample for name in names for sample in _first_samples(released.files[name])]
    _add_member_checks(draft, samples, counts_classes=not released.having([CARD]))
    draft.set(output=output)
    sections.add_data_check(draft, inputs=["@shards"], splits=anchored(splits))
    if not any(name.endswith((".tar.index", ".rbidx")) for name in released.files):
        add_index(draft, ["@shards"], common_folder(shards) or ".")
    columns = {split: set(found[0]) for split, found in samples.items() if found}
    richest = max(columns, key=lambda split: len(columns[split]), default=None)
    return richest if richest and columns[richest] > columns[list(columns)[-1]] else None


def why_unloadable(released: FileTree, splits: Sequence[Sequence[str]]) -> str | None:
    """What stops `datasets`, as far as the start of a few shards shows. `splits` are in the order of the card."""
    if unknown := next((path for path in chain(*splits) if not is_data(path)), None):
        return f"`datasets.load_dataset` does not know the suffix of {unknown}: it reads .tar and .tar.gz"
    name = splits[-1][0]
    try:
        with suppress(FormatError, RecursionError):
            with released.files[name].open() as stream:
                feature = feature_of_shard(Scanner(stream))
            for name in chain(*map(_spread, splits)):
                with released.files[name].open() as stream:
                    list(altered_values(islice(decode_samples(Scanner(stream)), _SAMPLES_DECODED), feature))
    except UnloadableError as error:
        return f"`datasets.load_dataset` fails on {name}: {error}. The `webdataset` loader may still read it."
    return None


def _spread(shards: Sequence[str]) -> Sequence[str]:
    return shards[:: -(-len(shards) // _SHARDS_READ)]


def add_index(draft: Draft, inputs: Sequence[str], output: str) -> None:
    comment = "Random access to each shard, with releasebuild.IndexedSamples. `datasets` leaves .rbidx files alone."
    draft.table("steps.index", comment, uses="tar-index", inputs=inputs, needs=["stats"], naming="stem", output=output)


def anchored(splits: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Globs from the dataset's folder, as `.gitignore` patterns."""
    return {split: [f"/{glob}" for glob in patterns] for split, patterns in splits.items()}


def _add_member_checks(draft: Draft, samples: Mapping[str, Sequence[Sample]], *, counts_classes: bool) -> None:
    """Require what most samples of every split have, so that a test split may lack the labels."""
    every = [sample for found in samples.values() for sample in found]
    counts = Counter(extension for sample in every for extension in sample)
    required = []
    for group in _alternatives(counts, every):
        having = [[not group.isdisjoint(sample) for sample in found] for found in samples.values() if found]
        if all(2 * sum(has) > len(has) for has in having):
            required.append(";".join(sorted(group)))
            if len(group) > 1:
                draft.warn(f"the samples mix {' and '.join(sorted(group))}: `datasets` will fail, or lose some files")
    category = "cls" if counts_classes and "cls" in required else None
    draft.set_given(check_members=True, require=required, category_member=category)


def _alternatives(extensions: Iterable[str], samples: Sequence[Sample]) -> Iterator[set[str]]:
    """An image is `jpg` in one sample and `png` in the next, unless a sample has both."""
    groups = defaultdict(set)
    for extension in sorted(extensions):
        groups[FORMATS[extension] if FORMATS.get(extension) in MEDIA else f".{extension}"].add(extension)
    for group in groups.values():
        if any(len(group.intersection(sample)) > 1 for sample in samples):
            yield from ({extension} for extension in sorted(group))
        else:
            yield group


def _first_samples(shard: InputFile) -> list[set[str]]:
    """What is wrong with a shard is for the step to say, with all else that it finds."""
    samples: defaultdict[str, set[str]] = defaultdict(set)
    with suppress(FormatError), shard.open() as stream:
        members = list(islice(Scanner(stream), _MEMBERS_READ))
        for key, extension in filter(None, (split_name(member.name) for member in members if member.kind == "file")):
            samples[key].add(extension.lower())
        return list(samples.values())[: -1 if len(members) == _MEMBERS_READ else None]
    return []
