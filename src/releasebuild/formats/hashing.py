"""Hash a stream on another core than the one that makes it."""

import hashlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from itertools import chain

_WORTH_A_THREAD = 256 << 10
"""A smaller chunk is hashed sooner than another thread wakes."""


def sha256_alongside(chunks: Iterable[bytes], submit: Callable[..., Future[None]]) -> str:
    """Hash each chunk in a thread of `submit` while the next is being made."""
    digest = hashlib.sha256()
    previous = None
    for chunk in chain(chunks, [b""]):
        if previous:
            previous.result()
        previous = submit(digest.update, chunk) if len(chunk) >= _WORTH_A_THREAD else None
        if previous is None:
            digest.update(chunk)
    return digest.hexdigest()
