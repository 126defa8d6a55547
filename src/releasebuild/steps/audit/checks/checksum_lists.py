"""Checksum lists that no longer describe the files beside them."""

import os
from collections.abc import Callable, Iterator, Sequence

import releasebuild.api as rb
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.listings import checksums

_REMEDY = "write the list again, last of all, with a sha256sums step"


def stale_checksums(files: Sequence[rb.InputFile], digest: Callable[[rb.InputFile], str]) -> Iterator[Finding]:
    by_location = {os.path.normpath(file.location): file for file in files}
    for listing in files:
        folder, base = os.path.split(listing.location)
        if base.lower() not in checksums.USUAL_NAMES:
            continue
        try:
            digests = checksums.load(listing.location)
        except FormatError as error:
            yield Finding(str(error), error.hint, True, file=listing.spelled)
            continue
        for name, listed in digests.items():
            location = os.path.normpath(os.path.join(folder, name))
            file = by_location.get(location)
            if file and file is not listing and digest(file) != listed:
                yield Finding(f"does not have the digest that {listing.name} lists", _REMEDY, True, file=file.spelled)
            elif not file and not os.path.exists(location):
                yield Finding(f"lists {name}, which is missing", _REMEDY, True, file=listing.spelled)
