"""Real signals to real processes: kill -9, Ctrl-C, a lost worker, and two builds at once."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess

import pytest

from support.toys import contents, items_ran, replace_in, toy_spec, until, visible, write_all

SPEC = '[steps.loud]\nuses = "shout"\ninputs = "data/*"\noutput = "dist"\n'


class Paused:
    """A build that has finished the items `a` and `b`, and is in the middle of `c`."""

    def __init__(self, project, signals, *args, **environment):
        self.signals = signals
        environment = {**os.environ, "TOY_SIGNALS": str(signals), **environment}
        self.process = project.spawn(*args, env=environment, start_new_session=True)
        [marker] = until(lambda: list(signals.glob("waiting-*")))
        self.worker = int(marker.name.removeprefix("waiting-"))

    def go(self):
        (self.signals / "go").touch()
        return self.end()

    def end(self):
        """Its pipes close only when no worker is left to hold them."""
        stderr = self.process.communicate(timeout=60)[1]
        assert "Traceback" not in stderr
        return self.process.returncode, stderr


@pytest.fixture
def pause(project, tmp_path):
    write_all(project, "data/a", "data/b")
    project.write("data/c", "WAIT")
    toy_spec(project, SPEC)
    (tmp_path / "signals").mkdir()
    builds = []
    yield lambda *args, **env: builds.append(Paused(project, tmp_path / "signals", *args, **env)) or builds[0]
    for build in builds:
        build.process.kill()
        build.end()


def test_finished_items_are_not_written_again_after_kill_9(project, pause):
    build = pause("-j1")
    build.process.kill()
    build.end()
    assert visible(contents(project)) == {}
    staged = {path.stat().st_ino for path in project.root.glob("dist/.*/*") if path.stat().st_size}
    assert items_ran(project.build(), "loud") == 1
    assert {(project.root / "dist" / name).stat().st_ino for name in "ab"} == staged
    assert project.files("dist") == ["a", "b", "c"]


def test_nothing_made_from_old_bytes_or_damaged_since_is_reused(project, pause):
    build = pause("-j1")
    build.process.kill()
    build.end()
    project.write("data/a", "edited")
    [staged] = [path for path in project.root.glob("dist/.*/*") if path.read_bytes() == b"<DATA/B>"]
    staged.write_bytes(b"<DATA/X>")
    assert items_ran(project.build(), "loud") == 3
    assert contents(project) == {"a": b"<EDITED>", "b": b"<DATA/B>", "c": b"<WAIT>"}


def test_staging_of_an_output_that_has_since_moved_is_removed(project, pause):
    build = pause("-j1")
    build.process.kill()
    build.end()
    replace_in(project, "release.toml", '"dist"', '"elsewhere"')
    project.build()
    assert (project.files("dist"), project.files("elsewhere")) == ([], ["a", "b", "c"])


def test_workers_do_not_outlive_a_killed_driver(pause):
    build = pause("-j2", TOY_DEAF="1")
    assert build.worker != build.process.pid
    build.process.kill()
    assert build.end()[0] == -signal.SIGKILL


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("jobs", "environment"), [("-j1", {}), ("-j1", {"TOY_DEAF": "1"}), ("-j2", {"TOY_DEAF": "1"})])
def test_signal_stops_even_a_step_that_never_looks(project, pause, number, jobs, environment):
    build = pause(jobs, **environment)
    os.killpg(build.process.pid, number)
    code, stderr = build.end()
    assert (code, "error: interrupted" in stderr, visible(contents(project))) == (130, True, {})
    assert items_ran(project.build(), "loud") == 1 or jobs == "-j2"
    assert project.files("dist") == ["a", "b", "c"]


@pytest.mark.parametrize("uses", ["sha256sums", "tar-pack"])
def test_signal_stops_in_the_middle_of_a_large_file(project, uses):
    os.truncate(project.write("huge", ""), 2**40)
    project.spec(f'[steps.it]\nuses = "{uses}"\ninputs = "huge"\noutput = "out.tar.zst"')
    process = project.spawn()
    assert process.stderr.readline().startswith("it: building")
    process.terminate()
    process.communicate(timeout=60)
    assert process.returncode == 130


def test_killed_worker_is_a_clear_error_and_the_release_stays(project, pause):
    project.write("data/c", "old")
    project.build()
    before = contents(project)
    project.write("data/a", "new")
    project.write("data/c", "WAIT")
    build = pause("-j2")
    os.kill(build.worker, signal.SIGKILL)
    code, stderr = build.end()
    assert (code, "a worker process was killed by signal 9" in stderr) == (1, True)
    assert visible(contents(project)) == before
    assert items_ran(project.build(), "loud") == 1


def edit(path):
    before = path.stat()
    path.write_bytes(b"x" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    os.replace(shutil.copy2(path, f"{path}.new"), path)


@pytest.mark.parametrize("harm", [edit, replace, lambda path: os.truncate(path, 1), os.unlink])
@pytest.mark.parametrize("name", ["a", "c"], ids=["finished item", "running item"])
def test_input_that_moves_during_a_step_fails_it(project, pause, harm, name):
    build = pause("-j1")
    harm(project.root / "data" / name)
    code, stderr = build.go()
    assert (code, f"data/{name}: changed during the build" in stderr) == (1, True)
    assert contents(project) == {}


def test_second_build_names_the_first_and_stops(project, pause):
    build = pause("-j1")
    [error] = project.build(exit=1).errors
    assert f"another build is running: process {build.process.pid} on " in error
    project.check(exit=3)
    assert build.go()[0] == 0
    assert project.build().ran == []


@pytest.fixture
def owner_file(project, monkeypatch):
    """A project on a file system that has no flock."""

    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    write_all(project, "data/a")
    toy_spec(project, SPEC)
    assert project.build().ran == ["loud"]
    return project.root / ".releasebuild/release/build.owner"


def test_without_flock_a_dead_owner_on_this_host_is_replaced(project, owner_file):
    assert not owner_file.exists()
    dead = subprocess.Popen(["true"])
    dead.wait()
    owner_file.write_text(f"process {dead.pid} on {os.uname().nodename}")
    project.build()
    assert not owner_file.exists()


@pytest.mark.parametrize("holder", [f"process 1 on {os.uname().nodename}", "process 4194305 on another-host"])
def test_without_flock_any_other_owner_is_named(project, owner_file, holder):
    owner_file.write_text(holder)
    assert project.build(exit=1).errors == [f"release.toml: another build is running: {holder}"]
    assert owner_file.read_text() == holder
