"""How an archive ends, and what that says of whether it is whole."""

from collections.abc import Collection
from typing import NamedTuple

from releasebuild.formats.tar.header import BLOCK

CONCATENATE = "if archives were concatenated with cat, join them with tar --concatenate instead"

_USUAL_RECORD_SIZE = 20 * BLOCK


class Ending(NamedTuple):
    """What follows the last member. None of it stops a scan: the caller decides."""

    offset: int
    length: int
    """Of the whole archive, uncompressed."""
    trailing_data: bool = False
    """Whether anything but zeros follows."""
    hidden_header: int | None = None
    """The offset of a header in that data: a second archive, which readers never reach."""
    first_stream_end: int | None = None
    """Where the first of several compressed streams ends, if members lie beyond it."""

    @property
    def marked(self) -> bool:
        """Whether the two zero blocks are there. Without them the archive may have been cut between members."""
        return self.length >= self.offset + 2 * BLOCK

    def sign_of_truncation(self) -> str | None:
        if not self.marked:
            return f"has no end-of-archive marker at offset {self.offset}, so it may be truncated"
        # Writers pad to a whole record, which is 20 blocks or a power of two.
        zeros = self.length - self.offset
        if not self.trailing_data and zeros - 2 * BLOCK >= max(_USUAL_RECORD_SIZE, self.length & -self.length):
            return f"has only zeros from offset {self.offset} on, {zeros:,} bytes, so it may be truncated"
        return None

    def unread_members(self) -> str | None:
        message = f"has members after the end-of-archive marker, from offset {self.hidden_header}"
        return None if self.hidden_header is None else f"{message}, which readers never see"

    def cut_sample(self, key: str, lacking: Collection[str]) -> str | None:
        """`lacking` are the extensions that every sample has but the last."""
        cause = f"it has no end-of-archive marker, and its last sample, {key}, lacks {', '.join(sorted(lacking))}"
        return f"is truncated at offset {self.offset}: {cause}" if lacking and not self.marked else None
