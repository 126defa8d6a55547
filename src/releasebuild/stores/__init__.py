"""The built-in stores, and finding the one behind a URL."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib import import_module
from urllib.parse import unquote

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.api.pins import without_secrets
from releasebuild.api.store import Store, StoreError
from releasebuild.plugins.code import Code
from releasebuild.plugins.registry import candidates, offers, plugin_error
from releasebuild.stores.folder import FolderStore

_BUILT_IN = {"s3": "s3", "hf": "hub", "http": "http", "https": "http"}
"""The module for each scheme. An extra, where one is needed, has the module's name."""


@contextmanager
def open_store(url: str, local_plugins: Callable[[], Iterable[Code]], title: str | None = None) -> Iterator[Store]:
    """The store at a URL or a folder's path. Its errors get the URL, or the `title` that the user knows it by."""
    with errors_about(title or without_secrets(url)), closing(_find(url, local_plugins)) as store:
        yield store


@contextmanager
def errors_about(title: str) -> Iterator[None]:
    """A store's errors do not say which store it is."""
    try:
        yield
    except StoreError as error:
        raise ReleaseError(*(replace(message, file=title) for message in error.messages)) from None


def split_url(url: str) -> tuple[str, str]:
    """The URL of the folder above, which keeps any query, and the last name in it. A host or a repository has none."""
    is_web = url.lower().startswith(("http://", "https://"))
    path, mark, query = url.partition("#")[0].partition("?") if is_web else (url, "", "")
    folder, _, name = path.rpartition("/")
    if not folder or re.fullmatch(r"(?i).*:/|hf://((dataset|model|space)s/)?[^/]+", folder):
        return url, ""
    return folder + mark + query, unquote(name) if is_web or url.lower().startswith("file://") else name


def _find(url: str, local_plugins: Callable[[], Iterable[Code]]) -> Store:
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower()
    if not separator or scheme == "file":
        return FolderStore(unquote(rest.removeprefix("localhost")) if separator else url)
    if scheme in _BUILT_IN:
        try:
            module = import_module(f"{__name__}.{_BUILT_IN[scheme]}")
        except ModuleNotFoundError as error:
            message = f"{scheme}:// needs {error.name}: pip install 'releasebuild[{_BUILT_IN[scheme]}]'"
            raise InvalidError(Message(message)) from None
        built_in: Store = module.open_url(url)
        return built_in
    for origin, store in offers(candidates(local_plugins(), scheme), "releasebuild_store", url=url):
        if not isinstance(store, Store):
            raise plugin_error(origin, f"returns {store!r} from releasebuild_store", "return an rb.Store, or None")
        return store
    hint = "built in are a folder's path, s3://, hf:// and https://"
    raise InvalidError(Message(f"no plugin offers a store for {scheme}://", without_secrets(url), hint=hint))
