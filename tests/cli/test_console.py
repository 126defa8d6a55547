"""The program in surroundings that are out of the ordinary."""

import os
import subprocess
import sys

import pytest


@pytest.fixture(autouse=True)
def _spec(project):
    project.write("data/é.txt", "x")
    project.spec('[steps.pack]\nuses = "tar-pack"\ninputs = "data"\noutput = "a.tar"')


def shell(project, line, **variables):
    script = f'releasebuild() {{ "$0" -m releasebuild "$@"; }}; {line}'
    command, env = ["sh", "-c", script, sys.executable], {**os.environ, **variables}
    done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.slow
def test_closed_streams_change_nothing(project):
    assert shell(project, "releasebuild --json >&- 2>&- <&-").returncode == 0
    project.check()


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_an_answer_that_cannot_be_written_is_a_failure(project):
    done = shell(project, "releasebuild --json >/dev/full")
    assert done.returncode == 1
    assert "error: stdout: cannot be written: No space left on device" in done.stderr


@pytest.mark.slow
def test_a_deleted_working_directory_needs_another(project):
    done = shell(project, 'top=$PWD; mkdir gone; cd gone; rmdir ../gone; releasebuild; echo $?; releasebuild -C "$top"')
    assert (done.stdout, done.returncode) == ("2\n", 0)
    assert "the current folder has been deleted" in done.stderr


@pytest.mark.slow
def test_the_locale_does_not_reach_the_release(project):
    project.build()
    done = shell(project, "releasebuild -B --locked", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert done.returncode == 0, done.stderr


def test_steps_that_are_up_to_date_are_only_counted(project):
    project.build()
    assert project.run().stderr == "1 up to date\n"
    assert project.run("-v").stderr == "pack: up to date\n1 up to date\n"


def test_a_long_table_of_statistics_needs_verbose(project):
    project.write("train.csv", "label\n" + "".join(f"class{number}\n" for number in range(8)))
    project.spec('[steps.stats]\nuses = "table-stats"\ninputs = "train.csv"\ncategory = "label"\noutput = "stats.json"')
    short, long = (project.run("-B", "-j", "1", *flags).stderr for flags in ([], ["-v"]))
    assert ("-v shows" in short, "class7" in short, "class7" in long) == (True, False, True)
