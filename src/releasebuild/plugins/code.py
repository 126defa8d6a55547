"""A plugin's code: its identity for fingerprints, and how any process imports it."""

from __future__ import annotations

import codecs
import hashlib
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from operator import attrgetter
from types import CodeType, ModuleType
from typing import Any, NamedTuple

BUILT_IN = "built-in"
"""The origin of the steps that come with releasebuild."""

READERS = {"IndexedSamples": 1, "read_samples": 1, "read_weights": 1, "write_weights": 1}
"""Raise one of these revisions when a fix changes what it gives: that reruns the plugins that use it, and no others."""

_PRIVATE = "_releasebuild_plugin_"


class Code(NamedTuple):
    origin: str
    """How messages name it."""
    module: str
    identity: str
    local_path: str | None = None
    rules: tuple[RuleCode, ...] = ()
    """Other plugins' rules, which the step runs."""

    @classmethod
    def local(cls, origin: str, path: str) -> Code:
        """A file or package folder. Its private module name changes with its content, so no stale copy is reused."""
        identity = _identity(path)
        name = hashlib.sha256(os.fsencode(path) + identity.encode()).hexdigest()[:16]
        return cls(origin, _PRIVATE + name, identity, path)

    @classmethod
    def installed(cls, origin: str, module: str) -> Code:
        return cls(origin, module, _identity(_package_of(import_module(module))))

    def load(self) -> ModuleType:
        if self.local_path is not None:
            _LocalFinder.offer(self.module, self.local_path)
        return import_module(self.module)

    def is_same_here(self) -> bool:
        """Whether this process, perhaps on another machine, has the code that the identity describes."""
        if not all(rule.code.is_same_here() for rule in self.rules):
            return False
        if not self.identity.startswith("sha256:"):  # a built-in, which the version of releasebuild settles
            return True
        return self.identity == _identity(self.local_path or _package_of(self.load()))


class RuleCode(NamedTuple):
    """Where any process finds a plugin's rule."""

    code: Code
    module: str
    name: str

    def load(self) -> Any:
        self.code.load()
        return attrgetter(self.name)(import_module(self.module))


def _package_of(module: ModuleType) -> str:
    """The folder of the outermost package around a module, or else its file."""
    parts = module.__name__.split(".")
    for length in range(1, len(parts) + 1):
        if file := getattr(sys.modules[".".join(parts[:length])], "__file__", None):  # a namespace package has none
            return str(os.path.dirname(file) if os.path.basename(file).startswith("__init__.") else file)
    raise ImportError(f"{module.__name__} has no source file")


def _identity(path: str) -> str:
    digest, used = hashlib.sha256(), set()
    for name, location in sorted(_package_files(path)) if os.path.isdir(path) else [("", path)]:
        with open(location, "rb") as file:
            content = file.read().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        digest.update(b"%s\0%d\0%s" % (os.fsencode(name), len(content), content))
        if not name or name.endswith(".py"):
            used |= _names_from_releasebuild(content.decode(errors="replace"))
    return f"sha256:{digest.hexdigest()}" + "".join(f"+{name}.{READERS[name]}" for name in READERS if name in used)


def _names_from_releasebuild(source: str) -> set[str]:
    """It errs towards too many, but a plugin's own `read_weights` is not among them."""
    aliases = "|".join(["rb", "releasebuild", *re.findall(r"\breleasebuild\s+as\s+(\w+)", source)])
    imported = " ".join(re.findall(r"\bfrom\s+releasebuild\s+import\b\s*(\([^)]*|(?:\\\n|.)*)", source))
    attributes = re.findall(rf"\b(?:{aliases})\.(\w+)", source)
    return {*attributes, *re.findall(r"\w+", source if "*" in imported else imported)}


def _package_files(folder: str, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Python imports through a link to a folder, so one is followed, unless it leads to a folder above it."""
    real = os.path.join(os.path.realpath(folder), "")
    if any(other.startswith(real) for other in above):
        return
    for name in os.listdir(folder):
        if name.startswith(".") or name == "__pycache__":
            continue
        if os.path.isdir(location := os.path.join(folder, name)):
            yield from _package_files(location, f"{prefix}{name}/", (*above, real))
        elif not name.endswith((".pyc", ".pyo", "~")):
            yield prefix + name, location


class _FreshLoader(SourceFileLoader):
    """Neither reads nor writes bytecode, which misses an edit that keeps the size within one second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _LocalFinder:
    """Finds local plugins, and the modules inside them, by their private names."""

    _paths: dict[str, str] = {}  # noqa: RUF012 (as global as `sys.meta_path`, which it joins)
    _mutex = threading.Lock()

    @classmethod
    def offer(cls, name: str, path: str) -> None:
        with cls._mutex:
            if not cls._paths:
                sys.meta_path.insert(0, cls)
            cls._paths[name] = os.path.join(path, "__init__.py") if os.path.isdir(path) else path

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: object = None, /) -> ModuleSpec | None:
        if not name.startswith(_PRIVATE):
            return None
        if name in cls._paths:
            return spec_from_file_location(name, cls._paths[name], loader=_FreshLoader(name, cls._paths[name]))
        spec = PathFinder.find_spec(name, path)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FreshLoader(name, spec.loader.path)
        return spec
