"""Random edits and failures. Each build must equal one from scratch, and run nothing without cause."""

import json
import os
import random
import shutil

import pytest

from releasebuild.testing import Project
from support.seed import SEED
from support.toys import contents, toy_spec

SOURCES = [f"{folder}/{name}" for folder in ("p", "q") for name in ("a", "b", "c", "d/e")]
CONTENTS = ["one", "two", "ONE", "three", "", "WARN"]


class Model:
    """The spec as data. A step reads sources, and steps with a lower number; `sums` reads all of `dist`."""

    def __init__(self, project, rng):
        self.project, self.rng = project, rng
        self.version = 1
        self.steps = {}
        for path in ("p/keep", "q/keep", "dist/keep"):
            project.write(path, "keep")
        for _ in range(3):
            self.add_step()

    def write_spec(self):
        tables = {**self.steps, "sums": {"uses": "sha256sums", "inputs": "dist", "output": "dist/SUMS"}}
        lines = [f'[release]\nversion = "{self.version}"']
        for name, table in tables.items():
            lines += [f"[steps.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
        toy_spec(self.project, "\n".join(lines))

    def add_step(self):
        name = f"s{self.rng.randrange(5)}"
        earlier = [other for other in self.steps if other < name]
        inputs = self.rng.choice(["p", "q", "p/*", "[pq]/**", *(f"@{other}" for other in earlier)])
        output = f"dist/{name}" + self.rng.choice(["", "-${version}"])
        self.steps[name] = {"uses": self.rng.choice(["join", "shout", "copy"]), "inputs": inputs, "output": output}
        if self.steps[name]["uses"] == "join":
            self.steps[name]["output"] += ".txt"

    def remove_step(self):
        unused = [name for name in self.steps if all(step["inputs"] != f"@{name}" for step in self.steps.values())]
        if unused:
            del self.steps[self.rng.choice(unused)]

    def change_option(self):
        for step in self.rng.sample(list(self.steps.values()), min(1, len(self.steps))):
            if option := {"join": "header", "shout": "suffix"}.get(step["uses"]):
                step[option] = self.rng.choice(["", ".x", ".y"])

    def bump_version(self):
        self.version = self.rng.randint(1, 3)

    def write_source(self):
        self.project.write(self.rng.choice(SOURCES), self.rng.choice(CONTENTS))

    def disturb_source(self):
        if (path := self.project.root / self.rng.choice(SOURCES)).exists():
            self.rng.choice([os.unlink, os.utime, lambda path: path.chmod(path.stat().st_mode ^ 0o111)])(path)

    def delete_output(self):
        if outputs := [name for name in self.project.files("dist") if name != "keep"]:
            (self.project.root / "dist" / self.rng.choice(outputs)).unlink()

    def delete_cache(self):
        shutil.rmtree(self.project.root / ".releasebuild", ignore_errors=True)

    def mutate(self):
        changes = [self.write_source, self.write_source, self.disturb_source, self.disturb_source, self.add_step]
        changes += [self.remove_step, self.change_option, self.bump_version, self.delete_output, self.delete_cache]
        for change in self.rng.choices(changes, k=self.rng.randint(0, 3)):
            change()
        self.write_spec()


def from_scratch(project, root):
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(project.root, root, ignore=shutil.ignore_patterns("dist", "release.lock", ".releasebuild"))
    scratch = Project(root)
    scratch.write("dist/keep", "keep")
    scratch.build("-j1")
    return contents(scratch), json.loads(scratch.read("release.lock"))["steps"]


def has_cause(record, last_built, before):
    """Judged from a fresh build's record and the files themselves, not from the engine's reasons."""

    def essence(record):
        inputs = [{**file, "step": None} for file in record["inputs"]]
        return {**record, "entries": None, "inputs": inputs}

    if last_built is None or essence(last_built[0]) != essence(record):
        return True
    return any(before.get(name) != content for name, content in last_built[1].items())


def own_reasons(run):
    """By step, those that are neither a predecessor's nor a mere matter of the lock."""
    indirect = ("comes after", "input entry")
    return {name: [r for r in run.reasons(name) if not r.startswith(indirect)] for name in run.statuses}


def assert_agree(checked, previewed, built):
    """What `check` or `-n` calls up to date does not run, and what they fault with nothing before it does."""
    for name, reasons in own_reasons(previewed).items():
        if previewed.statuses[name] == "up-to-date":
            assert built.statuses[name] == "up-to-date"
            assert own_reasons(checked)[name] == []
        elif not any(reason.startswith("comes after") for reason in previewed.reasons(name)):
            assert built.statuses[name] == "built"
            assert own_reasons(checked)[name] == reasons
    assert checked.exit_code == 3 or built.ran == []


@pytest.mark.parametrize("round", range(3))
def test_incremental_builds_equal_fresh_ones(project, tmp_path, round):
    rng = random.Random(f"{SEED} {round}")
    model = Model(project, rng)
    last_built = {}
    for _ in range(25):
        model.mutate()
        last_built = {name: last for name, last in last_built.items() if name in (*model.steps, "sums")}
        if rng.random() < 0.2:
            broken = project.write(rng.choice(["p/zz", "q/zz"]), rng.choice(["FAIL", "CHECK"]))
            run = project.build("-j1", *rng.choice([(), ("-k",)]), exit=None)
            assert all(error.endswith(("is bad", "is wrong")) for error in run.errors)
            last_built = {
                name: last for name, last in last_built.items() if run.statuses[name] not in ("built", "failed")
            }
            unsure = set(run.ran)
            broken.unlink()
        else:
            unsure = set()
        before = contents(project)
        expected, records = from_scratch(project, tmp_path / "scratch")
        checked, previewed = project.check(exit=None), project.build("-n")
        run = project.build(rng.choice(["-j1", "-j1", "-j1", "-j3"]))
        assert_agree(checked, previewed, run)

        leftovers = {path.removeprefix("dist/") for path in run.json["leftovers"]}
        assert {name: content for name, content in contents(project).items() if name not in leftovers} == expected
        assert json.loads(project.read("release.lock"))["steps"] == records
        caused = {name for name, record in records.items() if has_cause(record, last_built.get(name), before)}
        assert set(run.ran) - unsure == caused - unsure
        project.check()
        for name, record in records.items():
            files = [output["path"].removeprefix("dist/") for output in record["outputs"]]
            last_built[name] = record, {file: expected[file] for file in files}
