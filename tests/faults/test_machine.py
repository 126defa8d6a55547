"""A full disk, missing permissions, and other file systems."""

import ctypes
import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from releasebuild import posix
from support.toys import contents, write_all

SPEC = '[steps.copies]\nuses = "copy"\ninputs = "data/*"\noutput = "dist"\n'


@pytest.fixture
def built(project):
    """A release, and an edit that makes it out of date."""
    write_all(project, "data/a", "data/sub/b")
    project.spec(SPEC)
    project.build("-j1")
    project.write("data/a", b"x" * 200_000)
    return project


def failure(project, prepare):
    before = contents(project)
    process = project.spawn("-j1", preexec_fn=prepare)
    stderr = process.communicate()[1]
    assert (process.returncode, "Traceback" in stderr) == (1, False), stderr
    assert contents(project) == before
    return stderr


def obey_permissions():
    """Root reads and writes anything, unless the child gives that up before it starts."""
    if os.geteuid() == 0 and sys.platform == "linux":
        pr_capbset_drop, dac_override, dac_read_search = 24, 1, 2
        for capability in (dac_override, dac_read_search):
            ctypes.CDLL(None).prctl(pr_capbset_drop, capability, 0, 0, 0)


def test_write_that_fails_part_way(built):
    stderr = failure(built, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert "dist/a: cannot be written: File too large" in stderr
    assert built.build().ran == ["copies"]


@pytest.mark.parametrize(("uses", "output"), [("copy", "dist"), ("tar-pack", "dist/all.tar")])
def test_free_space_is_checked_before_any_work(project, uses, output):
    os.truncate(project.write("data/huge", ""), min(2 * shutil.disk_usage(project.root).total, 2**43))
    project.spec(SPEC.replace('"copy"', f'"{uses}"').replace('"dist"', f'"{output}"'))
    [error] = project.build(exit=1).errors
    assert error.startswith(f"{output}: needs ")
    assert "of free space" in error


@pytest.mark.parametrize(
    ("path", "mode", "message"),
    [
        ("dist", 0o555, "dist/a: cannot be written: Permission denied"),
        (".", 0o555, "release.lock: cannot be written: Permission denied"),
        ("data/a", 0, "data/a: Permission denied"),
        ("data/sub", 0, "data/sub: cannot be listed: Permission denied"),
    ],
)
def test_missing_permission(built, path, mode, message):
    (built.root / path).chmod(mode)
    try:
        assert message in failure(built, obey_permissions)
    finally:
        (built.root / path).chmod(0o755)


def test_check_works_in_a_read_only_checkout(built):
    built.build()
    shutil.rmtree(built.root / ".releasebuild")
    built.root.chmod(0o555)
    process = built.spawn("check", preexec_fn=obey_permissions)
    stderr = process.communicate()[1]
    built.root.chmod(0o755)
    assert (process.returncode, (built.root / ".releasebuild").exists()) == (0, False), stderr


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a second file system")
@pytest.mark.parametrize("link", ["dist", "dist/sub"])
def test_output_on_another_file_system(project, link):
    write_all(project, "data/a", "data/sub/b")
    project.spec(SPEC + '[steps.sums]\nuses = "sha256sums"\ninputs = "dist"\noutput = "dist/SUMS"')
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        (project.root / link).parent.mkdir(exist_ok=True)
        (project.root / link).symlink_to(elsewhere)
        assert project.build().ran == ["copies", "sums"]
        assert project.read("dist/sub/b") == b"data/sub/b"
        assert list(Path(elsewhere).rglob(".*")) == []
        assert project.build().ran == []


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, [3]),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, [1]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cpu_quotas(project, groups, files, quotas):
    project.write("proc/self/cgroup", f"{groups}\n")
    for path, text in files.items():
        project.write(f"sys/fs/cgroup/{path}", f"{text}\n")
    assert list(posix.cpu_quotas(str(project.root))) == quotas
