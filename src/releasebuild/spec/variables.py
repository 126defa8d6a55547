"""`${name}` in the spec's strings."""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.pins import without_secrets
from releasebuild.api.wording import listing, suggest
from releasebuild.formats.text.json_schema import Keys
from releasebuild.spec.model import ReleaseHeader
from releasebuild.spec.source import SpecText

MAX_LENGTH = 100_000
MAX_CHAIN = 50

# A name may hold other names: `${minimum_${size}}`.
_REFERENCE = re.compile(r"\$(?:\$|\{((?:\$\{[^{}]*\}|[^{}])*)(\}?))")
_NAME = re.compile(r"\$\{([^${}]+)\}")
_RELEASE_KEYS = ("name", "version")
# Until a string is finished, a name under [paths] stands in it between NULs, which no text of the user's can hold.
_PATH = re.compile("\0([^\0]*)\0")


def escape(text: str) -> str:
    """The pattern that matches just this text."""
    return re.sub(r"[*?[]", r"[\g<0>]", text)


def is_reference(text: str) -> bool:
    """Whether the text is one `${name}` and nothing else."""
    return bool((match := _REFERENCE.fullmatch(text)) and match[2])


class UnboundError(InvalidError):
    """A name under [matrix] is used, and has no value here."""

    def __init__(self, name: str) -> None:
        super().__init__(Message(f"${{{name}}} is under [matrix], so only a step, input, var or target can use it"))
        self.name = name


@dataclass(frozen=True)
class Variables:
    """The release's name and version, and its vars. They may refer to each other."""

    source: SpecText
    typed: Mapping[str, tuple[Keys, str]]
    values: MutableMapping[str, str]
    """Those worked out so far, and an instance's own."""
    matrix: Collection[str]
    _expanding: list[str] = field(default_factory=list)
    _public: dict[str, str | None] = field(default_factory=dict)
    """What the lock has in place of the vars that may hold a secret. None leaves one out."""

    @classmethod
    def read(cls, source: SpecText, overrides: Mapping[str, str], matrix: Mapping[str, Sequence[str]]) -> Variables:
        """Also tells the spec's file where its [paths] are."""
        typed = _declared(source)
        paths = [name for name, (keys, _) in typed.items() if keys[0] == "paths"]
        inherited = {name: value for name in paths if (value := os.environ.get(_environment_name(name)))}
        for name, value in {**inherited, **overrides}.items():
            if name in typed:
                typed[name] = typed[name][0], _as_typed(value, () if name in paths else paths, matrix)
            else:
                source.add(_cannot_set(name, value, typed, matrix))
        local = cls(source, typed, {}, matrix)
        source.file = source.file._replace(paths={name: local._location(name) for name in paths})
        variables = cls(source, typed, {name: f"\0{name}\0" for name in paths}, matrix)
        for name, (keys, _) in sorted(typed.items()):  # what no instance changes is worked out, and reported, once
            with suppress(UnboundError):
                variables._value(name, keys)
        return variables

    def bound(self, binding: Mapping[str, str]) -> Variables:
        """The variables of an instance."""
        return replace(self, values=ChainMap(dict(binding), self.values))

    def release(self) -> ReleaseHeader:
        """As the lock has it, which no value under [paths] or [matrix] changes."""
        vars = {name: text for name, (keys, text) in sorted(self.typed.items()) if keys[0] == "vars"}
        name, version = (self._constant(key) if key in self.typed else None for key in _RELEASE_KEYS)
        values = {name: self._public.get(name, self.values.get(name, text)) for name, text in vars.items()}
        return ReleaseHeader(name, version, {name: _spelled(text) for name, text in values.items() if text is not None})

    def keep_secret(self, typed: str, url: str) -> None:
        """Keep this URL's password and query out of the lock, whichever vars bring them."""
        names = _NAME.findall(typed) + [name for name in self.typed if self.values.get(name) == url]
        for name in names:  # it grows by the vars that these use
            text = self.typed[name][1] if name in self.typed else ""
            names += set(_NAME.findall(text)).difference(names)
            if "://" in text:
                self._public[name] = without_secrets(text)
            elif not text or self.values.get(name, text) not in without_secrets(url):
                self._public[name] = None

    def expand(self, text: str, keys: Keys, *, pattern: bool = False, paths: str | None = None) -> str:
        """Replace the variables in the string at these keys. In a pattern, their values match only themselves.

        A name under [paths] keeps its spelling. `paths` says where one may stand: at the "start", or "anywhere".
        """
        if "$" not in text and "\0" not in text:
            return text
        return self._finished(self._replaced(text, keys, pattern), keys, paths)

    def expand_path(self, text: str, keys: Keys) -> str:
        """An empty variable, as an unset one in CI gives, must not turn `${run}/*` into all of the machine."""
        path, first = self.expand(text, keys, paths="start"), _REFERENCE.match(text)
        if path.startswith("/") and first and first[2] and not self._replaced(first[0], keys):
            self.source.problem(keys, f"becomes the absolute path {path}, because {first[0]} is empty")
        return path

    def _replaced(self, text: str, keys: Keys, pattern: bool = False) -> str:
        length = len(text)

        def value_of(match: re.Match[str]) -> str:
            nonlocal length
            if match[0] == "$$":
                return "$"
            if not match[2]:
                hint = "a variable has one pair of braces: ${x}" if "${{" in text else "write $$ for a dollar"
                self.source.problem(keys, "has a ${ that is never closed", hint)
                return match[0]
            value = self._value(self.expand(match[1], keys), keys)
            length += len(value)
            if length > MAX_LENGTH:
                self.source.problem(keys, f"grows beyond the limit of {MAX_LENGTH:,} characters")
                return ""
            return escape(value) if pattern else value

        if "\0" in text:
            self.source.problem(keys, "holds a NUL character")
        return _REFERENCE.sub(value_of, text.replace("\0", ""))

    def _finished(self, text: str, keys: Keys, paths: str | None) -> str:
        if paths == "anywhere":  # a shell's own `$${data}` must not be taken for the path
            for name in self.source.file.paths:
                text = text.replace(f"${{{name}}}", f"$${{{name}}}")
            return _spelled(text)
        for match in _PATH.finditer(text):
            if not (paths and match.start() == 0 and text[match.end() :][:1] in ("", "/")):
                hint = "such a name can only be the first folder of a path, or stand in a command's `run` and `env`"
                self.source.problem(keys, f"cannot hold {_spelled(match[0])} there, as it is under [paths]", hint)
                return _PATH.sub(r"\1", text)
        return _spelled(text)

    def _constant(self, name: str) -> str:
        keys = self.typed[name][0]
        try:
            return self._finished(self._value(name, keys), keys, None)
        except UnboundError as error:
            self.source.problem(keys, f"cannot use ${{{error.name}}}, as it is under [matrix]")
            return name

    def _location(self, name: str) -> str:
        if not (value := self._constant(name)):
            hint = f"give it here, with --set {name}=FOLDER, or in {_environment_name(name)}"
            self.source.problem(("paths", name), "must not be empty", hint)
        elif re.match(r"[\w+]+://", value):
            hint = "name a folder of this machine; a target's URL can come from [vars]"
            self.source.problem(("paths", name), "must not be a URL", hint)
        return os.path.join(self.source.file.root, os.path.expanduser(value)).rstrip("/") or "/"

    def _value(self, name: str, asked_at: Keys) -> str:
        if name in self.values:
            return self.values[name]
        if name in self.matrix:
            raise UnboundError(name)
        if name not in self.typed:
            self.source.problem(asked_at, f"uses ${{{name}}}, which is not defined", self._remedy(name))
            return name
        if name in self._expanding:
            self.source.problem(asked_at, f"refers to itself: {' -> '.join([*self._expanding, name])}")
            return name
        if len(self._expanding) >= MAX_CHAIN:
            self.source.problem(asked_at, f"ends a chain of variables longer than the limit of {MAX_CHAIN}")
            return name
        keys, text = self.typed[name]
        self._expanding.append(name)
        try:
            self.values[name] = self._replaced(text, keys)
        finally:
            self._expanding.pop()
        return self.values[name]

    def _remedy(self, undefined: str) -> str:
        known, last = [*self.typed, *self.matrix], undefined.rpartition(".")[2]
        if undefined in _RELEASE_KEYS:
            return f"set {undefined} under [release]"
        if last in known:
            return f"did you mean {last}?"
        if undefined in os.environ:
            return (
                "the environment is not read: declare it under [vars] and pass it with --set, or write $$ for a dollar"
            )
        return self.source.suggest(undefined, known) or "declare it under [vars], or write $$ for a dollar"


def filled_in(text: str, paths: Mapping[str, str]) -> str:
    """A string that may have names under [paths] anywhere, as this machine needs it."""

    def fill(match: re.Match[str]) -> str:
        return match[0] if match[2] not in paths else match[0][1:] if match[1] else paths[match[2]]

    return re.sub(r"(\$?)\$\{([^{}]*)\}", fill, text)


def _spelled(text: str) -> str:
    return _PATH.sub(r"${\1}", text)


def _environment_name(name: str) -> str:
    return "RELEASEBUILD_PATH_" + re.sub("[.-]", "_", name.upper())


def _declared(source: SpecText) -> dict[str, tuple[Keys, str]]:
    """The keys and the text of each name but those of the matrix. All four tables share one namespace."""
    typed: dict[str, tuple[Keys, str]] = {}
    for section in ("release", "vars", "paths", "matrix"):
        for name, value in source.document.get(section, {}).items():
            if name in _RELEASE_KEYS and section != "release":
                hint = f"set {name} under [release]" if section == "vars" else "choose another name"
                source.problem((section, name), "is reserved", hint)
            elif name in typed:
                source.problem((section, name), f"is also under [{typed[name][0][0]}]", "rename one")
            if section != "matrix":
                typed.setdefault(name, ((section, name), str(value)))
    return typed


def _as_typed(given: str, paths: Collection[str], matrix: Collection[str]) -> str:
    """A value that is set, as the spec would spell it. It is text, but for names of the matrix and a leading path."""
    text = given.replace("$", "$$")
    for name in matrix:
        text = text.replace(f"$${{{name}}}", f"${{{name}}}")
    return text[1:] if given.partition("/")[0] in (f"${{{name}}}" for name in paths) else text


def _cannot_set(name: str, value: str, typed: Collection[str], matrix: Mapping[str, Sequence[str]]) -> Message:
    if name not in matrix:
        hint = suggest(name, typed, None) or f"declare it under [{'release' if name in _RELEASE_KEYS else 'vars'}]"
        return Message(f"--set {name}: the spec has no such variable", hint=hint)
    picked = [word for word in map(str.strip, value.split(",")) if word in matrix[name]]
    patterns = " ".join(f"'*:{word}:*'" for word in picked or matrix[name][:1])
    hint = f"pick its instances instead: releasebuild build {patterns}"
    hint += "" if picked else f"\nits values are those in the spec: {listing(matrix[name])}"
    return Message(f"--set {name}: a name under [matrix] cannot be set", hint=hint)
