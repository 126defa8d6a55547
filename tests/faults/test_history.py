"""Random histories with links, modes, removed steps, edits between steps, `clean` and locks that git swaps.

A build may refuse such a project. It may not lose a source's bytes, nor exit with 0 where `check` would not.
"""

import json
import os
import random
import shutil

import pytest

from support.seed import SEED
from support.toys import TOY_STEPS

FILES = [f"{folder}/{name}" for folder in "pq" for name in ("a", "b", "d/e")]
MEDDLER = '''
import os
import releasebuild as rb

class Meddle(rb.Step):
    """Stands for a person or a program that edits a file while the build runs."""
    name = "meddle"
    def run(self, ctx):
        if path := os.environ.get("MEDDLE"):
            (ctx.root / path).write_bytes(os.urandom(4))

@rb.hookimpl
def releasebuild_steps():
    return [Meddle]
'''


class History:
    def __init__(self, project, rng, monkeypatch):
        self.project, self.root, self.rng, self.monkeypatch = project, project.root, rng, monkeypatch
        self.steps, self.locks, self.version = {}, [], 1
        project.write(".plugins/toy.py", TOY_STEPS.read_bytes())
        project.write(".plugins/meddle.py", MEDDLER)
        for path in ("p/keep", "q/keep", "dist/keep", "p/edited", *FILES):
            project.write(path, path)
        self.set_step()
        self.set_step()

    def sources(self):
        """The bytes that the user's paths lead to, but for the file that `meddle` edits."""
        walks = (os.walk(self.root / top, followlinks=True) for top in "pq")
        paths = [self.root / folder / name for walk in walks for folder, _, names in walk for name in names]
        return {path: path.read_bytes() for path in paths if path.is_file() and "edited" not in path.name}

    def outputs(self):
        names = [name for name in self.project.files("dist") if name != "keep" and ".releasebuild" not in name]
        return [self.root / "dist" / name for name in names]

    def write_spec(self):
        first = {"gate": {"uses": "gate", "inputs": ["p", "q"]}}
        first["meddle"] = {"uses": "meddle", "inputs": "p/keep", "needs": "gate"}
        tables = {**first, **self.steps, "sums": {"uses": "sha256sums", "inputs": "dist", "output": "dist/SUMS"}}
        lines = ['plugins = [".plugins/toy.py", ".plugins/meddle.py"]', f'[release]\nversion = "{self.version}"']
        for name, table in tables.items():
            lines += [f"[steps.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
        self.project.spec("\n".join(lines))

    def set_step(self):
        name, uses = f"s{self.rng.randrange(3)}", self.rng.choice(["join", "shout", "copy", "copy"])
        output = f"dist/{name}" + self.rng.choice(["", "-${version}"]) + ".txt" * (uses == "join")
        inputs = self.rng.choice(["p", "q", "p/*", "[pq]/**"])
        self.steps[name] = {"uses": uses, "inputs": inputs, "output": output, "needs": "meddle"}

    def remove_step(self):
        self.steps.pop(f"s{self.rng.randrange(3)}", None)

    def bump_version(self):
        self.version = self.rng.randint(1, 3)

    def vacate(self, name):
        """Free a path of the user's, without touching what a link there leads to."""
        path = self.root / name
        if path.parent.is_symlink():
            path.parent.unlink()
        path.parent.mkdir(exist_ok=True)
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        return path

    def write_source(self):
        self.vacate(self.rng.choice(FILES)).write_bytes(self.rng.randbytes(4))

    def delete_source(self):
        self.vacate(self.rng.choice(FILES))

    def link_to_output(self):
        if outputs := self.outputs():
            target = self.rng.choice(outputs)
            if self.rng.random() < 0.3 and target.parent.name != "dist":
                self.vacate(self.rng.choice(["p/d", "q/d"])).symlink_to(target.parent)
            else:
                path = self.vacate(self.rng.choice(FILES))
                self.rng.choice([path.symlink_to, path.symlink_to, path.hardlink_to])(target)

    def link_to_source(self):
        """The other way to save space: a folder of copies gives way to a link to the sources."""
        source = self.root / self.rng.choice(["p/d", "q/d"])
        copies = [path.parent for path in self.outputs() if path.parent.name == "d"]
        if copies and source.is_dir() and not any(path.is_symlink() for path in (source, *source.iterdir())):
            self.vacate(self.rng.choice(copies)).symlink_to(source)

    def remove_links(self):
        for path in [*self.root.glob("dist/**/d")]:
            if path.is_symlink():
                path.unlink()
        for name in ("p/d", "q/d", *FILES):
            if (self.root / name).is_symlink():
                self.vacate(name).parent.mkdir(exist_ok=True)

    def flip_mode(self):
        path = self.rng.choice([*self.sources(), *self.outputs()])
        path.chmod(path.stat().st_mode ^ 0o111)

    def check_out_lock(self):
        if self.locks:
            self.project.write("release.lock", self.rng.choice(self.locks))

    def delete_cache(self):
        shutil.rmtree(self.root / ".releasebuild", ignore_errors=True)

    def change(self):
        changes = [self.set_step, self.remove_step, self.bump_version, self.write_source, self.delete_source]
        changes += [self.link_to_output, self.remove_links, self.flip_mode, self.check_out_lock, self.delete_cache]
        changes += [self.link_to_source]
        for change in self.rng.choices(changes, [2, 1, 1, 2, 1, 2, 2, 1, 1, 1, 1], k=self.rng.randint(1, 3)):
            change()
        self.write_spec()

    def act(self):
        """Run a command. Says whether it was a whole build that succeeded."""
        if self.rng.random() < 0.2:
            self.project.run("clean", *self.rng.choice([(), ("--leftovers",), ("--disown",)]), exit=None)
            return False
        meddling = self.rng.random() < 0.15
        self.monkeypatch.setenv("MEDDLE", "p/edited" * meddling)
        run = self.project.build("-j1", *(["-B"] * meddling), *self.rng.choice([(), ("-k",)]), exit=None)
        assert run.exit_code in (0, 1), run.stderr
        assert "Traceback" not in run.stderr
        assert not (meddling and run.exit_code == 0)
        if run.exit_code == 0:
            self.locks.append(self.project.read("release.lock"))
        return run.exit_code == 0


@pytest.mark.parametrize("round", range(4))
def test_no_source_is_lost_and_exit_0_means_that_check_passes(project, monkeypatch, round):
    history, successes = History(project, random.Random(f"{SEED} {round}"), monkeypatch), 0
    for _ in range(30):
        history.change()
        before = history.sources()
        succeeded = history.act()
        after = history.sources()
        assert before.keys() <= after.keys()
        # A link to an output follows it, where the order or the lock shows that it is meant to.
        assert all(after[path] == before[path] or "dist" in path.resolve().parts[-5:] for path in before)
        if succeeded:
            project.check()
            successes += 1
    assert successes
