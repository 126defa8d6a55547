"""What the page could not show, and why."""

from collections.abc import Iterator
from contextlib import contextmanager

from releasebuild.api.errors import ReleaseError
from releasebuild.data.records import as_text
from releasebuild.diff.contents import AbsentError
from releasebuild.formats.errors import FormatError


class Gaps(list[str]):
    @contextmanager
    def noting(self, part: str) -> Iterator[None]:
        """A file that is absent or damaged costs one part of the page."""
        try:
            yield
        except AbsentError as error:
            self.append(f"{part}: {error.messages[0].file} is not on this machine as it was built.")
        except (ReleaseError, FormatError, OSError) as error:
            self.append(as_text(f"{part}: {error}", 300))
