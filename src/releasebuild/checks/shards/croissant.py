"""The rules for a Croissant file. They get its `CroissantLayout`."""

from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.conventions.data_files import find_configs
from releasebuild.data.croissant.layout import CroissantLayout


class TakenForData(rb.Rule):
    """`datasets.load_dataset` would take the Croissant file for data.

    That happens if the names of the data files suggest no split, and no card says which files are the data.
    """

    name = "taken-for-data"
    gate = "croissant"
    since = "0.3"
    hint = "name the output croissant.jsonld, or add a README.md with configs to this step's inputs"

    def check(self, layout: CroissantLayout) -> Iterator[rb.Finding]:
        configs = find_configs([*layout.files, layout.name], layout.card)
        if any(layout.name in paths for config in configs for paths in config.splits.values()):
            yield rb.Finding(f"datasets would load {layout.name} as data")
