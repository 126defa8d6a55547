import contextlib
import json

import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import manifest
from support.fuzz import mutations
from support.packing import ODD_NAMES

ENTRIES = [manifest.Entry(name, size, "ab" * 32) for size, name in enumerate(ODD_NAMES)]
ENTRY = ENTRIES[0]._asdict()


def test_round_trip():
    assert manifest.parse(manifest.render(ENTRIES)) == ENTRIES


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "lists no files"),
        ({"files": []}, "lists no files"),
        ({"files": [ENTRY, {**ENTRY, "sha256": "ab"}]}, "entry 2"),
        ({"files": [ENTRY, {**ENTRY, "size": 9}]}, "twice"),
        ({"files": [{**ENTRY, "path": "../up"}]}, "outside"),
        ({"files": [{**ENTRY, "path": "\ud800"}]}, "not a file name"),
    ],
)
def test_refusals_name_the_cause(document, cause):
    with pytest.raises(FormatError, match=cause):
        manifest.parse(json.dumps(document).encode())


def test_damaged_manifests_are_read_or_refused():
    for data in mutations(manifest.render(ENTRIES[:2]), 1000):
        with contextlib.suppress(FormatError):
            assert manifest.parse(data)
