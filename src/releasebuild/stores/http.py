"""`http://` and `https://`: a folder on a web server, which can only be read."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from urllib.parse import quote, unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from releasebuild import __version__
from releasebuild.api.store import CHUNK_SIZE, DeniedError, FileState, Store, StoreError

TIMEOUT = 60
HUGE = 10**10
"""A larger file is asked for in ranges of this size. The Hub's servers refuse to send 50 GB in one answer."""
_MOST_REDIRECTS = 10
_CONNECTIONS = 64


class HttpStore(Store):
    """`headers` go to the URL's own server only."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._base, self._headers = urlsplit(url), headers
        self._pools: dict[tuple[str, ...], urllib3.PoolManager] = {}

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        return self.read_state(name, offset, FileState())

    def read_state(self, name: str, offset: int, state: FileState, folder: str = "") -> Iterator[bytes]:
        """`folder` goes before the name in the URL, and not in messages."""
        size = state.size or 0
        with _translated():
            while True:
                last = min(offset + HUGE, size) - 1 if size > HUGE else ""
                wanted = {"Range": f"bytes={offset}-{last}"} if offset or last else {}
                with closing(self._get(folder + name, wanted)) as response:
                    if response.status == 416:  # there is nothing after the offset
                        return
                    position, has_more = _extent(response, name, offset)
                    if state.etag and not state.sha256 and _etag(response) not in (None, state.etag):
                        raise FileNotFoundError(name)
                    while chunk := response.read(CHUNK_SIZE, decode_content=False):
                        if position + len(chunk) > offset:
                            yield chunk[max(offset - position, 0) :]
                        position += len(chunk)
                if not has_more:
                    return
                if position <= offset:
                    raise StoreError(f"{name}: the server sends another part than was asked for", retry_after=0)
                offset = position

    def describe(self, name: str) -> FileState:
        """With the start of a GET, as a signed URL allows no other method."""
        with _translated(), closing(self._get(name, {})) as response:
            _extent(response, name, 0)
            length = response.headers.get("Content-Length", "")
            return FileState(int(length) if length.isdecimal() else None, etag=_etag(response))

    def close(self) -> None:
        for pool in self._pools.values():
            pool.clear()

    def _get(self, name: str, public: Mapping[str, str]) -> urllib3.BaseHTTPResponse:
        path = f"{self._base.path.rstrip('/')}/{quote(name, errors='surrogateescape')}"
        url = self._base._replace(path=path).geturl()
        for _ in range(_MOST_REDIRECTS):
            private = self._headers if urlsplit(url)[:2] == self._base[:2] else {}
            headers = {"User-Agent": f"releasebuild/{__version__}", **public, **private}
            response = self._pool(url).request(
                "GET", url, headers=headers, redirect=False, retries=False, preload_content=False, timeout=TIMEOUT
            )
            if not (location := response.get_redirect_location()):
                return response
            response.close()
            scheme, url = urlsplit(url).scheme, urljoin(url, location)
            if urlsplit(url).scheme not in ("https", scheme):
                raise StoreError(f"redirects from {scheme} to {urlsplit(url).scheme}")
        raise StoreError(f"redirects more than {_MOST_REDIRECTS} times")

    def _pool(self, url: str) -> urllib3.PoolManager:
        """The connections to the URL's server, through the proxy that the environment names for it."""
        origin = urlsplit(url)[:2]
        if origin not in self._pools:
            proxy = getproxies().get(origin[0])
            proxy = None if proxy and proxy_bypass(origin[1]) else proxy
            self._pools[origin] = _through(proxy) if proxy else urllib3.PoolManager(maxsize=_CONNECTIONS)
        return self._pools[origin]


def open_url(url: str) -> Store:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise StoreError("is not a valid URL") from None
    login, _, host = parts.netloc.rpartition("@")
    headers = urllib3.make_headers(basic_auth=unquote(login)) if login else {}
    return HttpStore(parts._replace(netloc=host, fragment="").geturl(), headers)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except urllib3.exceptions.SSLError as error:
        raise StoreError(f"TLS fails: {error}", retry_after=None if "CERTIFICATE" in str(error) else 0) from None
    except ValueError:
        raise StoreError("is not a valid URL, or redirects to one that is not") from None
    except urllib3.exceptions.HTTPError as error:
        raise unreachable(error) from None


def _etag(response: urllib3.BaseHTTPResponse) -> str | None:
    """Or else the file's date, once that second is over: within it, the file could change again."""
    modified = response.headers.get("Last-Modified")
    return response.headers.get("ETag") or (modified if modified != response.headers.get("Date") else None)


def _extent(response: urllib3.BaseHTTPResponse, name: str, offset: int) -> tuple[int, bool]:
    """Where the answer starts in the file, and whether more may follow. A server may ignore or shorten a range."""
    if response.status in (404, 410):
        raise FileNotFoundError(name)
    if response.status not in (200, 206):
        raise refusal(response.status, response.headers, f"{name}: HTTP {response.status} {response.reason}")
    if response.status == 200:
        return 0, False
    if not (sent := re.fullmatch(r"(?i)bytes (\d+)-(\d+)/(\d+|\*)", response.headers.get("Content-Range", ""))):
        return offset, False
    if int(sent[1]) > offset:
        raise StoreError(f"{name}: the server sends another part than was asked for", retry_after=0)
    return int(sent[1]), sent[3] == "*" or int(sent[2]) + 1 < int(sent[3])


def refusal(status: int, headers: Mapping[str, str], message: str) -> StoreError:
    """The error for an HTTP status, with how long the server asks to wait if it is worth trying again."""
    if status in (401, 403):
        return DeniedError(message, hint="check the credentials, and what they are allowed to do")
    if status not in (408, 429, 500, 502, 503, 504):
        return StoreError(message)
    seconds = 0.0
    if spent := re.search(r"\br=0;\s*t=(\d+)", headers.get("ratelimit", "")):  # the Hub's way to say it
        seconds = int(spent[1])
    with suppress(urllib3.exceptions.InvalidHeader):
        seconds = urllib3.Retry().parse_retry_after(headers.get("retry-after", ""))
    return StoreError(message, retry_after=seconds)


def unreachable(error: BaseException) -> StoreError:
    """A connection's error, by its innermost cause: the outer ones spell URLs, which may be signed."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return StoreError(f"the connection fails: {getattr(error, 'strerror', None) or error}", retry_after=0)


def _through(proxy: str) -> urllib3.PoolManager:
    parsed = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    headers = urllib3.make_headers(proxy_basic_auth=unquote(parsed.auth)) if parsed.auth else None
    return urllib3.ProxyManager(parsed.url, proxy_headers=headers, maxsize=_CONNECTIONS)
