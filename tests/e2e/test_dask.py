"""The same specs on a real scheduler with two worker processes."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import releasebuild
from releasebuild.engine.report.events import Reporter
from releasebuild.testing import Project
from support.checkpoints import use_step
from support.cluster import Cluster
from support.lora import write_dora_in_three_shards
from support.ranks import copy_case
from support.toys import contents, items_ran, toy_spec, until, visible, write_all

pytestmark = pytest.mark.xdist_group("dask")

SPECS = Path(__file__).parents[2] / "specs"
SHOUT = '[steps.loud]\nuses = "shout"\ninputs = "data/*"\noutput = "dist"\n'
SHOUTED = {"a": b"<DATA/A>", "b": b"<DATA/B>", "c": b"<WAIT>"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with closing(Cluster(folder, workers=2, env={**os.environ, "TOY_SIGNALS": str(folder)})) as cluster:
        yield cluster


@pytest.fixture
def toys(project):
    write_all(project, "data/a", "data/b")
    toy_spec(project, SHOUT)
    return project


@pytest.fixture
def paused(toys, cluster):
    """A build that has finished the items `a` and `b`, and the id of the worker that is in the middle of `c`."""
    toys.write("data/c", "WAIT")
    with toys.spawn("--json", "--executor", cluster.address) as driver:
        [marker] = until(lambda: list(cluster.folder.glob("waiting-*")))
        yield driver, int(marker.name.removeprefix("waiting-"))
        (cluster.folder / "go").touch()
        driver.kill()
    toys.build("-B", "--executor", cluster.address)  # after which no worker is waiting
    for path in (*cluster.folder.glob("waiting-*"), cluster.folder / "go"):
        path.unlink()


def model(project):
    shutil.copytree(SPECS / "demo/run", project.root / "run")
    shutil.copy(SPECS / "demo/release.toml", project.root)


def dataset(project):
    shutil.copy(SPECS / "dataset/release.toml", project.root)
    subprocess.run([sys.executable, SPECS / "dataset/make_data.py"], cwd=project.root, check=True)


def rank_files(project):
    copy_case(project, "dcp_tensor_parallel")
    use_step(project, "torch-distributed-convert", dtype="bf16", max_shard_size=500)


def local_plugin(project):
    write_all(project, *(f"data/{number}" for number in range(100)))
    project.write("data/doubtful", "WARN")
    toy_spec(project, SHOUT)


@pytest.mark.parametrize("example", [model, dataset, rank_files, write_dora_in_three_shards, local_plugin])
def test_workers_build_the_bytes_and_the_lock_of_a_local_build(project, cluster, example):
    example(project)
    local = Project(shutil.copytree(project.root, project.root.with_name("local")))
    before = cluster.tasks_run()
    assert project.build("--executor", cluster.address).ran == local.build("-j", "1").ran
    assert visible(contents(project, ".")) == visible(contents(local, "."))
    assert sum(cluster.tasks_run().values()) >= sum(before.values()) + 4
    assert project.build().ran == local.build("--executor", cluster.address).ran == []


def test_progress_adds_up_as_it_does_locally(project, cluster):
    class Totals(Reporter):
        def progress(self, step, activity, done, total):
            totals[step, activity] = done, total

    dataset(project)
    totals = {}
    releasebuild.build(project.root / "release.toml", ["stats"], executor=cluster.address, reporter=Totals())
    assert totals["stats", "running"][0] == sum(path.stat().st_size for path in project.root.glob("shards/*/*.tar"))


def test_the_driver_opens_no_shard(project, cluster):
    dataset(project)
    script = f"""if True:
        import sys, releasebuild as rb
        sys.addaudithook(lambda event, args: event == "open" and print(args[0]))
        assert rb.build(executor={cluster.address!r}).status == "ok"
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=project.root, capture_output=True, text=True, check=True)
    opened = {Path(line).name for line in done.stdout.splitlines()}
    assert "release.toml" in opened
    assert [name for name in opened if name.endswith(".tar")] == []


def test_a_killed_worker_costs_only_its_items(toys, cluster, paused):
    driver, worker = paused
    cluster.kill_worker(worker)
    cluster.add_worker()
    (cluster.folder / "go").touch()
    assert json.loads(driver.communicate(timeout=60)[0])["status"] == "ok"
    assert contents(toys) == SHOUTED
    cluster.await_workers()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_driver_that_dies_resumes_from_the_finished_items(toys, cluster, paused, number):
    driver, _ = paused
    cache = toys.root / ".releasebuild/release/cache-1.sqlite"
    until(lambda: b"item loud" in cache.read_bytes())
    driver.send_signal(number)
    assert driver.wait(60) == (130 if number == signal.SIGTERM else -number)
    assert visible(contents(toys)) == {}
    assert items_ran(toys.build("-j", "1"), "loud") < 3
    assert contents(toys) == SHOUTED


def test_a_failing_item_is_reported_as_it_is_locally(toys, cluster):
    toys.write("data/b", "FAIL")
    assert toys.build("--executor", cluster.address, exit=1).errors == ["data/b: is bad"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs from one process to the next")
def test_a_worker_that_cannot_see_the_files(project, cluster, monkeypatch):
    monkeypatch.setenv("RELEASEBUILD_FILE_TIMEOUT", "0.2")
    write_all(project, "data/a")
    toy_spec(project, SHOUT.replace("data/*", "/proc/self/cwd/data/a"))
    [error] = project.build("--executor", cluster.address, exit=1).errors
    assert error.endswith("cannot see /proc/self/cwd/data/a: No such file or directory")


def test_a_worker_with_another_version_of_releasebuild(toys, cluster, tmp_path):
    newer = shutil.copytree(Path(releasebuild.__file__).parent, tmp_path / "newer/releasebuild")
    (newer / "feature.py").write_text("")
    driver = toys.spawn("--executor", cluster.address, env={**os.environ, "PYTHONPATH": str(newer.parent)})
    assert "install the same releasebuild on every machine" in driver.communicate(timeout=60)[1]
    assert driver.returncode == 1


def test_a_worker_with_another_version_of_the_plugin(toys, cluster):
    edit = "\nif os.getpid() == %d:\n    open(__file__, 'a').write('# edited once the driver has read it')\n"
    toys.write(".plugins/toy.py", toys.read(".plugins/toy.py").decode() + edit % os.getpid())
    errors = toys.build("--executor", cluster.address, exit=1).errors
    assert errors == ["a worker has another version of the plugin .plugins/toy.py"]


def test_a_cluster_with_no_workers_and_a_scheduler_that_dies(toys, tmp_path, monkeypatch):
    with closing(Cluster(tmp_path, workers=0)) as empty:
        driver = toys.spawn("--executor", empty.address)
        until(lambda: (tmp_path / "log").read_text().count("Receive client connection") == 2)
        other = Project(shutil.copytree(toys.root, tmp_path / "other"))
        monkeypatch.setenv("RELEASEBUILD_WORKER_TIMEOUT", "0.3")
        [error] = other.build("--executor", empty.address, exit=1).errors
        assert error == f"the Dask scheduler at {empty.address} has had no workers for 0.3 s"
    assert f"lost the Dask scheduler at {empty.address}" in driver.communicate(timeout=60)[1]
    assert driver.returncode == 1


def test_an_unreachable_scheduler(toys):
    import dask.config

    with socket.socket() as reserved, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        [error] = toys.build("--executor", address, exit=1).errors
    assert error.startswith(f"cannot reach a Dask scheduler at {address}: ")


def test_a_local_cluster_lives_as_long_as_the_build(toys):
    driver = toys.spawn("-q", "--executor", "dask")
    assert driver.communicate(timeout=120) == ("", "")  # the pipes close only when no worker is left to hold them
    assert (driver.returncode, contents(toys)) == (0, {"a": b"<DATA/A>", "b": b"<DATA/B>"})


def test_a_local_cluster_spares_the_main_script_and_dies_with_the_driver(toys, tmp_path):
    """Why Dask's `LocalCluster` has a process of its own."""
    toys.write("data/c", "WAIT")
    toys.write("make.py", "import releasebuild as rb\nprint('once', flush=True)\nrb.build(executor='dask', jobs=1)")
    env = {**os.environ, "TOY_SIGNALS": str(tmp_path), "TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "make.py"], cwd=toys.root, env=env, **pipes) as driver:
        until(lambda: list(tmp_path.glob("waiting-*")))
        driver.kill()
        assert driver.communicate(timeout=30) == (b"once\n", b"")


def test_without_the_extra_the_message_says_what_to_install(toys, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in toys.run("--executor", "dask", exit=2).stderr


@pytest.mark.parametrize(("name", "cause"), [("ray", "no plugin offers"), ("tcp://no-port", "is not the address")])
def test_a_bad_executor_is_bad_usage(toys, name, cause):
    assert cause in toys.build("--executor", name, exit=2).errors[0]
