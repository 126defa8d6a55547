"""Finds the plugin behind a name, importing no other: built-in, local or installed."""

from __future__ import annotations

import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import pluggy

from releasebuild import steps as builtin
from releasebuild.api import hooks
from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.api.step import Step
from releasebuild.formats.text.json_schema import is_plain
from releasebuild.plugins.code import BUILT_IN, Code

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "releasebuild"

# The keys of a step's table that cannot be its options.
STEP_KEYS = ("uses", "inputs", "exclude", "output", "needs", "description")
RESERVED_KEYS = ("when", "always", "timeout", "outputs")
NEVER_OPTIONS = frozenset((*STEP_KEYS, *RESERVED_KEYS)) - {"description"}
"""A step that declares the option `description` gets the spec's, as `croissant` does."""

# No plugin can have these names. Any other built-in is younger than plugins that may have its name, and yields to them.
_FIRST_BUILT_INS = (
    *("command", "copy", "model-check", "release-check", "safetensors-reshard", "sha256sums", "tar-index", "tar-pack"),
    *("torch-zip-convert", "webdataset-stats"),
)

_HOOK_HINT = "a plugin has a function `releasebuild_{}s` under `@rb.hookimpl` that returns a list of its {} classes"
_LAZY_KINDS = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)

Fault = tuple[str, str]
"""What is wrong with a class, and the hint."""


class Provided(NamedTuple):
    """A kind of step, and the code that it comes from."""

    step: type[Step]
    code: Code


class Registry:
    def __init__(self) -> None:
        self.local_plugins: list[Code] = []
        self.local_steps: dict[str, list[Provided]] = {}
        self._found: dict[str, Provided | None] = {}

    def add_local(self, path: str, spelled: str) -> None:
        if not os.path.isfile(os.path.join(path, "__init__.py") if os.path.isdir(path) else path):
            raise plugin_error(spelled, "is not there", "name a Python file, or a folder with an __init__.py")
        with importing(spelled):
            code = Code.local(spelled, path)
            module = code.load()
        for provided in _steps_of(module, code):
            self.local_steps.setdefault(provided.step.name, []).append(provided)
        self.local_plugins.append(code)

    def names(self) -> list[str]:
        return sorted({*builtin.NAMES, *self.local_steps, *(point.name for point in self._installed)})

    def find(self, name: str) -> Provided | None:
        """The step of this name. Raises InvalidError if its plugin is broken, or if two claim it."""
        if name not in self._found:
            self._found[name] = self._claimed(name) or (_built_in(name) if name in builtin.NAMES else None)
        return self._found[name]

    def _claimed(self, name: str) -> Provided | None:
        claims = [*self.local_steps.get(name, ()), *([_built_in(name)] if name in _FIRST_BUILT_INS else ())]
        known = claims or name in builtin.NAMES
        points = self.entry_points(name) if not known or name.encode() in self._declared else []
        origins = [claim.code.origin for claim in claims] + [origin_of(point) for point in points]
        if len(origins) > 1:
            message = f"the step name {name} is taken by more than one plugin: {', '.join(origins)}"
            raise InvalidError(Message(message, hint="give one of them another `name`, or remove it"))
        return _load_installed(points[0]) if points else next(iter(claims), None)

    def entry_points(self, name: str | None) -> list[EntryPoint]:
        """Those of one name, or else all."""
        return [point for point in self._installed if name in (None, point.name)]

    @cached_property
    def _declared(self) -> bytes:
        """No installed plugin claims a name that is not in this text."""
        return b"".join(_entry_point_texts())

    @cached_property
    def _installed(self) -> list[EntryPoint]:
        from importlib.metadata import entry_points

        return list(entry_points(group=GROUP))


def offers(plugins: Iterable[tuple[str, object]], hook: str, **arguments: object) -> Iterator[tuple[str, Any]]:
    """What each plugin answers to a hook, other than None, with its origin."""
    for origin, plugin in plugins:
        with importing(origin, f"fails in {hook}", passing=ReleaseError):
            answer = getattr(_hooks_of(plugin, origin), hook)(**arguments)
        if answer is not None:
            yield origin, answer


def loaded(codes: Iterable[Code]) -> Iterator[tuple[str, object]]:
    """Each origin and module, imported only when its turn comes."""
    return ((code.origin, code.load()) for code in codes)


def candidates(local: Iterable[Code], name: str) -> Iterator[tuple[str, object]]:
    """Who may offer a store or an executor: the spec's plugins, then those whose entry point has this name."""
    yield from loaded(local)
    for point in Registry().entry_points(name):
        with importing(origin_of(point)):
            plugin = point.load()
        yield origin_of(point), plugin


def _hooks_of(plugin: object, origin: str) -> pluggy.HookRelay:
    """One plugin's hooks. Each plugin gets a manager of its own, so that every fault has a culprit."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(hooks)
    try:
        manager.register(plugin, name=origin)
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        hint = "the hooks are releasebuild_steps, releasebuild_rules, releasebuild_executor and releasebuild_store"
        raise plugin_error(origin, f"has a bad hook: {str(error).partition(' in plugin <')[0]}", hint) from None
    if not manager.get_hookcallers(plugin):
        raise plugin_error(origin, "implements no hook", _HOOK_HINT.format("step", "Step"))
    return manager.hook


def origin_of(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.value


def plugin_error(origin: str, message: str, hint: str | None = None) -> InvalidError:
    return InvalidError(Message(f"plugin {origin} {message}", hint=hint))


@contextmanager
def importing(
    origin: str, doing: str = "cannot be imported", passing: type[Exception] = InvalidError
) -> Iterator[None]:
    """Blame a plugin for whatever its code raises before any step runs, other than the errors that are `passing`."""
    try:
        yield
    except (passing, KeyboardInterrupt):
        raise
    except BaseException as error:
        message = f"plugin {origin} {doing}: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            hint = f"install {error.name} in the environment that runs releasebuild"
            raise InvalidError(Message(message, hint=hint)) from None
        import traceback

        raise InvalidError(Message(message, hint="fix the plugin", traceback=traceback.format_exc())) from None


@cache
def _built_in(name: str) -> Provided:
    code = Code(BUILT_IN, builtin.MODULES[name], "")
    [step] = [provided.step for provided in _steps_of(code.load(), code) if provided.step.name == name]
    return Provided(step, code._replace(identity=f"revision:{step.revision}"))


def _load_installed(point: EntryPoint) -> Provided | None:
    origin = origin_of(point)
    with importing(origin):
        plugin = point.load()
        code = Code.installed(origin, point.module)
    offered = _steps_of(plugin, code)
    for provided in offered:
        if provided.step.name == point.name:
            return provided
    if offered and not hasattr(plugin, "releasebuild_rules"):
        hint = f"name each entry point after its step: {', '.join(provided.step.name for provided in offered)}"
        raise plugin_error(origin, f"has an entry point {point.name}, but no step of that name", hint)
    return None  # it offers a rule, an executor or a store


def classes_of(plugin: object, origin: str, base: type, fault_of: Callable[[Any], Fault | None]) -> list[Any]:
    """The subclasses of `Step` or of `Rule` that a plugin's hook returns."""
    noun = base.__name__.lower()
    with importing(origin, f"fails in releasebuild_{noun}s"):
        answers = getattr(_hooks_of(plugin, origin), f"releasebuild_{noun}s")()
    classes = answers[0] if answers else []
    if not isinstance(classes, list | tuple) or not all(isinstance(c, type) and issubclass(c, base) for c in classes):
        hint = _HOOK_HINT.format(noun, base.__name__)
        raise plugin_error(origin, f"returns {classes!r} from releasebuild_{noun}s", hint)
    unnamed = "with no name", f'add `name = "my-{noun}"` to the class'
    for each in classes:
        if fault := fault_of(each) if isinstance(getattr(each, "name", None), str) else unnamed:
            raise plugin_error(origin, f"has a {noun} {each.__name__} {fault[0]}", fault[1])
    return list(classes)


def _steps_of(plugin: object, code: Code) -> list[Provided]:
    return [Provided(step, code) for step in classes_of(plugin, code.origin, Step, _fault_of)]


def _fault_of(step: type[Step]) -> Fault | None:
    if inspect.isabstract(step):
        return "with no run method", "add `def run(self, ctx)` to the class"
    if any(is_lazy(step.run) for is_lazy in _LAZY_KINDS):
        return "whose run method would do nothing when called", "write it without `yield` and `async`"
    if step.produces not in ("file", "folder", None):
        return f"that produces {step.produces!r}", 'set `produces` to "file", "folder" or None'
    hint = 'write `options` as a JSON Schema: {"properties": {"metric": {"type": "string"}}}'
    try:
        json.dumps(step.options)
    except (TypeError, ValueError) as error:
        return f"whose options schema is not JSON: {error}", hint
    if fault := _schema_fault(step.options) if isinstance(step.options, Mapping) else "it is not a dict":
        return f"whose options schema is not valid: {fault}", hint
    if step.options and not step.options.keys() & {"properties", "additionalProperties", "patternProperties", "type"}:
        return "whose options schema has no `properties`", hint
    if taken := [key for key in step.options.get("properties", ()) if key in NEVER_OPTIONS]:
        return f"with an option {taken[0]}, a key that the spec keeps for itself", "rename the option"
    return None


def _schema_fault(schema: Any) -> str | None:
    if is_plain(schema):
        return None
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return f"{error.message} (at {'.'.join(map(str, error.absolute_path)) or 'the top'})"
    return None


def _entry_point_texts() -> Iterator[bytes]:
    """Each installed package's entry points, from our group on. A glance at the files spares `importlib.metadata`."""
    for folder in sys.path:
        for package in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
            if package.endswith((".dist-info", ".egg-info")):
                with suppress(OSError), open(os.path.join(folder, package, "entry_points.txt"), "rb") as file:
                    yield file.read().partition(f"[{GROUP}]".encode())[2]
