"""`[matrix]`: the instances that a step or a target stands for, and those that `@step` and `needs` mean."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import TypeVar

from releasebuild.formats.text.json_schema import Keys, as_list
from releasebuild.spec.model import NAME, NAME_HINT, InputEntry, StepSpec, declared_name
from releasebuild.spec.source import SpecText
from releasebuild.spec.variables import UnboundError

MAX_COMBINATIONS = 10_000

_T = TypeVar("_T")
Read = Callable[[str, Mapping[str, str]], _T | None]


class Matrix:
    def __init__(self, source: SpecText) -> None:
        self._source = source
        self._used: dict[Keys, list[str]] = {}
        self.values = {name: self._read(name, typed) for name, typed in source.document.get("matrix", {}).items()}
        if math.prod(map(len, self.values.values())) > MAX_COMBINATIONS:
            source.problem(("matrix",), f"has more combinations than the limit of {MAX_COMBINATIONS:,}")
            self.values = {name: values[:1] for name, values in self.values.items()}

    def instances(self, section: str, read: Read[_T]) -> dict[str, _T]:
        """Those of every table in `[steps]` or `[publish]`, by name."""
        tables = (self._instances((section, name), read) for name in self._source.document.get(section, {}))
        return {name: instance for instances in tables for name, instance in instances.items()}

    def _instances(self, keys: Keys, read: Read[_T]) -> dict[str, _T]:
        """Read the table at these keys with each instance's name and values, up to the first that has a mistake.

        Which names it uses, through whatever vars and sets, shows as it is read: each new one starts it afresh.
        """
        used: list[str] = []
        while ":" not in str(keys[-1]):  # which is no valid name, and would pass for an instance of another table
            found, problems = {}, self._source.problem_count
            try:
                for values in product(*map(self.values.__getitem__, used)):
                    name = ":".join([str(keys[-1]), *values])
                    if (instance := read(name, dict(zip(used, values, strict=True)))) is not None:
                        found[name] = instance
                    if instance is None or self._source.problem_count > problems:
                        break
                else:
                    self._used[keys] = used
                return found
            except UnboundError as error:
                used = [name for name in self.values if name in used or name == error.name]
        return {}

    def binding(self, section: str, name: str) -> dict[str, str]:
        """The values of an instance."""
        declared, *values = name.split(":")
        return dict(zip(self._used.get((section, declared), ()), values, strict=False))

    def linked(self, steps: Mapping[str, StepSpec]) -> dict[str, StepSpec]:
        """The steps, with each reference to a step replaced by the instances that it means."""
        linked, faulty = {}, set()
        for name, step in steps.items():
            problems = self._source.problem_count
            linked[name] = step if declared_name(name) in faulty else self._link(step)
            if self._source.problem_count > problems:
                faulty.add(declared_name(name))
        return linked

    def _link(self, step: StepSpec) -> StepSpec:
        keys, own = ("steps", declared_name(step.name)), self.binding("steps", step.name)

        def meant(entry: InputEntry, *where: str | int) -> list[InputEntry]:
            if entry.step is None:
                return [entry]
            names = self._meant(entry.step, own, (*keys, *where))
            return [entry._replace(text=f"@{name}", pattern=f"@{name}", step=name) for name in names]

        files: dict[InputEntry, InputEntry] = {}
        for where, entry in step.file_options.items():
            files[entry], *others = meant(entry, *where)
            if others:
                message = f"must name one file, and {entry.text} is {len(others) + 1} instances"
                self._source.problem((*keys, *where), message, f"pick one, such as {files[entry].text}")
        return step._replace(
            entries=tuple(dict.fromkeys(one for entry in step.entries for one in meant(entry, "inputs"))),
            tracked=tuple(dict.fromkeys(files.get(entry, entry) for entry in step.tracked)),
            file_options={where: files[entry] for where, entry in step.file_options.items()},
            needs=tuple(name for text in step.needs for name in self._meant(text, own, (*keys, "needs"))),
        )

    def _meant(self, reference: str, own: Mapping[str, str], keys: Keys) -> list[str]:
        """Each value is the one typed after the step's name, or else the referring instance's own, or else all."""
        step, *typed = reference.split(":")
        if (used := self._used.get(("steps", step))) is None:  # it has mistakes of its own
            return [reference]
        wanted = {**own, **dict(zip(used, typed, strict=False))}
        choices = [self.values[name] if wanted.get(name, "*") == "*" else [wanted[name]] for name in used]
        if len(typed) > len(used) or any(v not in ("*", *self.values[n]) for n, v in zip(used, typed, strict=False)):
            shape = ":".join([step, *(f"${{{name}}}" for name in used)])
            such_as = ":".join([step, *(self.values[name][0] for name in used)])
            hint = f"its instances are named {shape}, such as {such_as}" if used else "it uses no name under [matrix]"
            self._source.problem(keys, f"names {reference}, which is not an instance of {step}", hint)
            return [reference]
        return [":".join([step, *values]) for values in product(*choices)]

    def _read(self, name: str, typed: object) -> list[str]:
        values: dict[str, None] = {}
        for value in map(str, as_list(typed)):
            if not NAME.fullmatch(value):
                self._source.problem(("matrix", name), f'has "{value}", which cannot be part of a name', NAME_HINT)
            elif value in values:
                self._source.problem(("matrix", name), f"has {value} twice")
            else:
                values[value] = None
        return list(values) or ["?"]
