"""Random edits on a machine that keeps losing inputs and outputs. Exit 0 must give the lock of a build from scratch."""

import hashlib
import json
import random
import shutil

import pytest

from releasebuild.engine.lock import folding
from releasebuild.testing import Project
from support.faults import KILLED, UNHARMED, build_with_fault
from support.seed import SEED
from support.toys import append, contents, learning_spec, lock, visible, write_all

SOURCES = [f"{folder}/{name}" for folder in "pq" for name in ("a.txt", "b.bin", "c.bin", "d/e.txt")]


class History:
    """`whole` has every source, and only ever builds from scratch. `shelf` is a release with all that it has had."""

    def __init__(self, laptop, folder, rng):
        self.laptop, self.whole, self.shelf, self.rng = (
            laptop,
            Project(folder / "whole"),
            Project(folder / "shelf"),
            rng,
        )
        self.steps, self.version = {}, 1
        for project in (laptop, self.whole):
            write_all(project, "card.md", *SOURCES)
        for _ in range(3):
            self.set_step()

    def write_spec(self):
        fixed = {
            "sources": {"uses": "audit", "inputs": ["p", "q"]},
            "card": {"uses": "copy", "inputs": "card.md", "output": "dist"},
            "sums": {"uses": "sha256sums", "inputs": "dist", "output": "dist/SUMS"},
            "audit": {"uses": "audit", "inputs": "dist"},
        }
        lines = [f'[release]\nversion = "{self.version}"']
        for name, table in {**fixed, **self.steps}.items():
            lines += [f"[steps.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
        for project in (self.laptop, self.whole):
            learning_spec(project, "\n".join(lines))

    def set_step(self):
        name, uses = f"s{self.rng.randrange(4)}", self.rng.choice(["join", "peek", "shout", "copy", "copy"])
        inputs = self.rng.choice(["p", "q", "p/*", "q/*.bin", *(f"@{other}" for other in self.steps if other < name)])
        output = f"dist/{name}" + self.rng.choice(["", "-${version}"]) + ".txt" * (uses in ("join", "peek"))
        self.steps[name] = {"uses": uses, "inputs": inputs, "output": output}

    def exclude(self):
        self.rng.choice(list(self.steps.values()))["exclude"] = self.rng.choice([[], ["c.bin"]])

    def bump_version(self):
        self.version = self.rng.randint(1, 3)

    def write_source(self):
        path = self.rng.choice(["card.md", "card.md", "card.md", f"p/{self.rng.randrange(3)}.bin", *SOURCES[:3]])
        content = self.rng.choice(["one", "two", "three", "WARN", "VAGUE"])
        for project in (self.laptop, self.whole):
            project.write(path, content)

    def delete_cache(self):
        shutil.rmtree(self.laptop.root / ".releasebuild", ignore_errors=True)

    def change(self):
        changes = [self.write_source] * 4 + [self.set_step, self.exclude, self.bump_version, self.delete_cache]
        for change in self.rng.choices(changes, k=self.rng.randint(0, 2)):
            change()
        self.write_spec()

    def lose_files(self):
        """Only right after a success, when the lock has them all."""
        for folder in ("p", "q", "dist"):
            share = self.rng.choice([0, 0.3, 1, 1])
            for name in self.laptop.files(folder):
                if self.rng.random() < share:
                    (self.laptop.root / folder / name).unlink()

    def get_sources_back(self):
        for folder in "pq":
            shutil.copytree(self.whole.root / folder, self.laptop.root / folder, dirs_exist_ok=True)

    def from_scratch(self):
        for folder in ("dist", ".releasebuild"):
            shutil.rmtree(self.whole.root / folder, ignore_errors=True)
        (self.whole.root / "release.lock").unlink(missing_ok=True)
        self.whole.build()
        for folder in ("p", "q", "dist"):
            for content in contents(self.whole, folder).values():
                self.shelf.write(hashlib.sha256(content).hexdigest(), content)
        names = [name for name in self.shelf.files() if name != "SHA256SUMS"]
        self.shelf.write("SHA256SUMS", "".join(f"{name}  {name}\n" for name in names))
        return lock(self.whole), contents(self.whole)


@pytest.mark.parametrize(("round", "folded"), [(0, False), (1, False), (2, True)])
def test_exit_0_gives_the_lock_of_a_build_from_scratch(project, tmp_path, monkeypatch, one_job, round, folded):
    if folded:
        monkeypatch.setattr(folding, "MOST_SOURCES", 4)
        monkeypatch.setattr(folding, "_MOST_RARE", 1)
    rng = random.Random(f"{SEED} {round}")
    history, flags, blind = History(project, tmp_path, rng), [], 0
    for _ in range(20):
        history.change()
        before = project.read("release.lock") if flags else None
        run = project.build(*flags, exit=None)
        if run.exit_code:
            assert (run.exit_code, project.read("release.lock")) == (1, before), run.stderr
            assert all("absent" in error for error in run.errors), run.stderr
            history.get_sources_back()
            run = project.build()
        expected, files = history.from_scratch()
        assert {**lock(project), "leftovers": []} == expected
        leftovers = {path.removeprefix("dist/") for path in run.json["leftovers"]}
        assert {item for item in contents(project).items() if item[0] not in leftovers} <= files.items()
        project.check("--allow-missing")
        blind += bool(run.ran and run.json["unseen"])
        history.lose_files()
        flags = rng.choice([["--allow-missing"], *[["--from", str(history.shelf.root)]] * 2])
    assert blind


def test_a_kill_at_any_point_of_a_build_without_the_files_loses_nothing(project, tmp_path, one_job):
    write_all(project, "card.md", "data/a.txt", "data/b.bin")
    learning_spec(
        project,
        """
        [steps.files]
        uses = "copy"
        inputs = ["card.md", "data/*"]
        output = "dist"
        [steps.sums]
        uses = "sha256sums"
        inputs = "dist"
        output = "dist/SHA256SUMS"
        """,
    )
    project.build()
    flags = ["--from", str(shutil.copytree(project.root / "dist", tmp_path / "published"))]
    project.write("card.md", "fixed")
    append(project, "release.toml", '[steps.peek]\nuses = "peek"\ninputs = "@files"\noutput = "peek.json"')
    ignored = shutil.ignore_patterns("data", "dist", ".releasebuild")
    clone = Project(shutil.copytree(project.root, tmp_path / "clone", ignore=ignored))
    project.build()
    for nth in range(1 + SEED % 3, 1000, 3):
        trial = Project(shutil.copytree(clone.root, tmp_path / f"trial{nth}"))
        if (code := build_with_fault(trial.root, nth, "kill", tmp_path / "log", *flags)) == UNHARMED:
            break
        assert code == KILLED
        assert trial.read("release.lock") in (clone.read("release.lock"), project.read("release.lock")), nth
        trial.build(*flags)
        assert trial.read("release.lock") == project.read("release.lock"), nth
        assert visible(contents(trial)).items() <= contents(project).items(), nth
    assert nth > 20
