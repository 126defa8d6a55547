"""What the categories of a dataset are called, and how they are shown."""

from collections.abc import Collection, Mapping

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.labels import in_order, read_labels


def load_labels(file: rb.InputFile | None, categories: Collection[str] = ()) -> dict[str, str]:
    if file is None:
        return {}
    with rb.blame(file, FormatError), file.open() as stream:
        return read_labels(stream, categories, named_json=file.name.lower().endswith(".json"))


def name_categories(ctx: rb.Context, categories: Collection[str]) -> dict[str, str]:
    """From the option `labels`. An id that is no category's may stand for one in another letter case."""
    if not (labels := load_labels(ctx.options.get("labels"), categories)):
        return {}
    spare = {id_.casefold(): name for id_, name in labels.items() if id_ not in categories}
    names = {category: labels.get(category, spare.get(category.casefold())) for category in categories}
    unlabelled = sorted((category for category, name in names.items() if name is None), key=in_order)
    if len(unlabelled) == len(categories):
        message = f"names none of the categories {listing(unlabelled)}; its ids are {listing(labels)}"
        ctx.warn(message, file=ctx.options["labels"])
    elif unlabelled:
        ctx.info(f'categories without a label, named "?": {listing(unlabelled)}')
    return {category: name for category, name in names.items() if name is not None}


def category_table(counts: Mapping[str, int], names: Mapping[str, str], unit: str) -> list[list[str]]:
    """A heading, then the categories from the largest down. The counts are the last column."""
    rows = [["category", "name", unit]] + [
        [category, names.get(category, "?"), f"{counts[category]:,}"]
        for category in sorted(counts, key=lambda category: (-counts[category], in_order(category)))
    ]
    return rows if any(category in names for category in counts) else [row[::2] for row in rows]
