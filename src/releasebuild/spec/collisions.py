"""Steps and targets that would write over each other, as far as the spec alone shows it."""

import os
from collections.abc import Hashable, Mapping

from releasebuild.spec.matrix import Matrix
from releasebuild.spec.model import StepSpec, Target, declared_name
from releasebuild.spec.source import SpecText


def check_outputs(source: SpecText, steps: Mapping[str, StepSpec], matrix: Matrix) -> None:
    def location(path: str) -> str:
        return os.path.normpath(source.file.locate(path))

    outputs = {name: location(step.output) for name, step in steps.items() if step.output is not None}
    files = {outputs[name]: name for name in reversed(outputs) if steps[name].step.produces == "file"}
    faulty = _check_instances(source, matrix, "steps", "output", outputs)
    for name, target in outputs.items():
        step, keys, problems = steps[name], ("steps", declared_name(name), "output"), source.problem_count
        if keys[1] in faulty:
            continue
        if target in (source.file.location, source.file.lock) or "/.releasebuild" in f"/{step.output}":
            source.problem(keys, f"is {step.output}, which belongs to releasebuild", "choose another path")
        if step.step.produces == "file" and any(location(entry.path) == target for entry in step.entries):
            source.problem(keys, f"is {step.output}, one of the step's own inputs", "sources are never written")
        while target:
            if (writer := files.get(target, name)) != name:
                source.problem(keys, f"collides with {steps[writer].output}, the file that the step {writer} writes")
            target = target.rpartition("/")[0]
        if source.problem_count > problems:
            faulty.add(keys[1])


def check_targets(source: SpecText, targets: Mapping[str, Target], matrix: Matrix) -> None:
    """One repository can hold several releases, each under its own tag."""
    places = {name: (t.to.rstrip("/"), t.tag) for name, t in targets.items()}
    _check_instances(source, matrix, "publish", "to", places)


def _check_instances(
    source: SpecText, matrix: Matrix, section: str, key: str, places: Mapping[str, Hashable]
) -> set[str]:
    """Report, once each, the steps or targets of which two instances have one place, and return their names."""
    first: dict[Hashable, str] = {}
    faulty = set()
    for name, place in places.items():
        declared = declared_name(name)
        if (other := first.setdefault((declared, place), name)) != name and declared not in faulty:
            faulty.add(declared)
            ours, theirs = matrix.binding(section, name), matrix.binding(section, other)
            hint = "put " + " and ".join(f"${{{n}}}" for n in ours if ours[n] != theirs[n]) + " in it"
            source.problem((section, declared, key), f"is the same for {other} and {name}", hint)
    return faulty
