import json
import os
import select
import signal
import sys

import pytest

from support.toys import contents, write_all

LOG = ".releasebuild/release/logs/job.log"


def spec(project, run, rest=""):
    project.spec(f'[steps.job]\nuses = "command"\nrun = {json.dumps(run)}\n{rest}\n')


def test_writes_a_file_under_its_final_base_name(project):
    project.write("job.py", "import sys; open(sys.argv[1][6:], 'w').write(repr([sys.argv[1][-8:], *sys.argv[2:]]))")
    for name in ("-n", "a b;c"):
        project.write(name, "")
    spec(
        project,
        [sys.executable, "job.py", "--out={output}", "{inputs}", "*"],
        'inputs = ["-n", "a b;c"]\noutput = "d/out.txt"',
    )
    project.build()
    assert project.read("d/out.txt").decode() == repr(["/out.txt", "./-n", "a b;c", "*"])


def test_writes_a_folder_with_added_variables(project):
    project.write("job.sh", 'mkdir "$OUT/sub"; echo "$WORD" > "$OUT/sub/word"')
    spec(project, ["sh", "job.sh"], 'env = { OUT = "{output}", WORD = "hello" }\noutput = "dist/"')
    project.build()
    assert contents(project, "dist") == {"sub/word": b"hello\n"}


@pytest.mark.parametrize(
    "script", ["cat {inputs} > {output}", 'cat {inputs} > "{output}"', "cat {inputs} > '{output}'"]
)
def test_paths_in_a_shell_script_stay_text(project, script):
    project.write("in/`touch oops` a", "1")
    project.write("in/it's", "2")
    spec(project, ["sh", "-ec", script], 'inputs = "in"\noutput = "`touch oops` b"')
    project.build()
    assert project.read("`touch oops` b") == b"12"
    assert "oops" not in project.files()


@pytest.mark.parametrize("changed", ["job.sh", "job.cfg", "lib/part.sh"])
def test_the_script_its_file_arguments_and_sources_are_tracked(project, changed):
    for path in ("job.sh", "job.cfg", "lib/part.sh", "unrelated"):
        project.write(path, "true")
    spec(project, ["sh", "job.sh", "--config=job.cfg", "lib", "x" * 5000], 'sources = "lib/*.sh"')
    project.build()
    project.write("unrelated", "changed")
    assert project.build().ran == []
    project.write(changed, "true # changed")
    run = project.build()
    assert run.ran == ["job"]
    assert changed in run.reasons("job")[0]


def test_a_failure_shows_the_last_lines_and_keeps_the_old_output(project):
    project.write("job.sh", 'echo good > "$1"')
    spec(project, ["sh", "job.sh", "{output}"], 'output = "out"')
    project.build()
    project.write("job.sh", r'echo bad > "$1"; seq 100000; printf "50%%\r100%%\n\377\n"; echo boom >&2; exit 7')
    [error] = project.build(exit=1).errors
    assert error.splitlines() == ["sh exited with code 7", *map(str, range(99984, 100001)), "100%", "\ufffd", "boom"]
    assert project.read("out") == b"good\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "rest", "code", "cause"),
    [
        (["sh", "-c", "echo forgot", "{output}"], 'output = "out"', 1, "wrote no output file at {output}\nforgot"),
        (["true", "{output}"], 'output = "out/"', 1, "wrote no output file"),
        (["mkdir", "{output}"], 'output = "out"', 1, 'ends in "/" is a folder'),
        (["sh", "-c", "kill -9 $$$$"], "", 1, "ended by signal 9"),
        (["no-such-program"], "", 1, "cannot run no-such-program"),
        ("echo hello", "", 1, "there is no shell"),
        (["./plain.sh"], "", 1, "make it executable"),
        (["cat", "{inputs}"], "", 1, "has no inputs"),
        (["touch", "{output}"], "", 2, "the step has no output"),
        (["touch", "out"], 'output = "out"', 2, "never mentions {output}"),
        (["cat", "--files={inputs}"], 'inputs = "plain.sh"', 2, "an argument of its own"),
        ([""], "", 2, "name of a program"),
        (["true"], 'env = { "A=B" = "c" }', 2, "cannot set 'A=B'"),
    ],
)
def test_mistakes_name_their_cause(project, run, rest, code, cause):
    project.write("plain.sh", "true")
    spec(project, run, rest)
    done = project.build(exit=code)
    assert cause in "\n".join([*done.errors, done.stderr])
    assert not (project.root / "out").exists()


@pytest.fixture
def lifeline(project):
    """A FIFO that a script's processes hold open, so that it ends when the last of them does."""
    os.mkfifo(project.root / ".lifeline")
    with open(os.open(project.root / ".lifeline", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as fifo:

        def read():
            assert select.select([fifo], [], [], 30)[0]
            return fifo.read(100)

        yield read


def test_a_child_left_in_the_background_is_ended(project, lifeline):
    spec(project, ["sh", "-c", "exec 3> .lifeline; sleep 100 & echo started"])
    assert "started" in project.build().stderr
    assert lifeline() == b""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_ends_even_children_that_ignore_it(project, lifeline, number):
    spec(project, ["sh", "-c", "trap '' TERM INT; exec 3> .lifeline; sleep 100 & echo up >&3; wait"])
    with project.spawn("build") as build:
        assert lifeline() == b"up\n"
        build.send_signal(number)
        assert build.wait(30) == 130
    assert lifeline() == b""


def test_a_file_written_beside_a_file_output_is_not_lost_silently(project):
    spec(project, ["sh", "-c", "echo graph > {output}; echo weights > {output}.data"], 'output = "dist/m.onnx"')
    assert project.build(exit=1).errors == ["dist/m.onnx: is one file, but m.onnx.data came with it"]


def test_a_script_inside_a_shell_script_is_tracked_and_its_log_is_not(project):
    project.write("tools/job.sh", "echo 1")
    spec(project, ["sh", "-c", "sh tools/job.sh|tee -a log.txt > {output}"], 'output = "out"')
    assert (project.build().ran, project.build().ran) == (["job"], [])
    project.write("tools/job.sh", "echo 2")
    assert project.build().reasons("job") == ["input tools/job.sh changed"]


def test_a_misspelt_placeholder_and_a_tilde_are_refused(project):
    spec(project, ["cat", "{input}"])
    assert "did you mean {inputs}?" in project.run(exit=2).stderr
    spec(project, ["touch", "{output}"], 'output = "~/out"')
    assert "output starts with ~, which is not expanded" in project.run(exit=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "tracked"),
    [
        ("python", False),
        ("python3.13t", False),
        ("bash", False),
        ("node", False),
        ("python_job.py", True),
        ("nodes", True),
    ],
)
def test_an_interpreter_is_not_tracked_and_any_other_program_is(project, program, tracked):
    project.write(f"bin/{program}", "#!/bin/sh\n").chmod(0o755)
    spec(project, [f"bin/{program}"])
    project.build()
    project.write(f"bin/{program}", "#!/bin/sh\n# another build\n")
    assert project.build().ran == ["job"] * tracked


@pytest.mark.parametrize(
    ("rest", "noted"),
    [
        ("", True),
        ('inputs = "lib2"', True),
        ('sources = "lib2/*"', True),
        ('inputs = "lib"', False),
        ('sources = "lib"', False),
        ('sources = "lib/sub/*.py"', False),
        ('sources = "**/*.py"', False),
    ],
)
def test_a_folder_argument_that_nothing_tracks_is_noted(project, rest, noted):
    write_all(project, "lib/sub/a.py", "lib2/b.py")
    spec(project, ["true", "--code=lib", "/", "word"], rest)
    note = "a change in lib will not rerun this step: list it in `inputs` or `sources`"
    assert project.build().json["steps"]["job"]["notes"] == [note] * noted


def test_a_file_that_a_shell_script_reads_is_noted_unless_it_is_tracked(project):
    write_all(project, "a.txt", "b.txt", "job.sh", "log")
    spec(project, ["sh", "-c", "cat a.txt b.txt job.sh /dev/null >> log"], 'inputs = "b.txt"')
    notes = project.build().json["steps"]["job"]["notes"]
    assert notes == ["a change in a.txt will not rerun this step: list it in `inputs` or `sources`"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-Eeuc", "-c -e", "-c --", "-ceo pipefail", "-c +x -o pipefail", "-o pipefail -c"])
def test_the_script_is_found_behind_the_shells_flags(project, flags):
    project.write("a b", "text")
    spec(project, ["bash", *flags.split(), "cat {inputs} > {output}"], 'inputs = "a b"\noutput = "c d"')
    project.build()
    assert project.read("c d") == b"text"


def test_a_file_in_an_assignment_is_noted_unless_it_is_an_input(project):
    write_all(project, "last.pt", "job.yaml")
    spec(project, ["true", "model.weights=last.pt", "config=job.yaml", "steps=3"], 'inputs = "job.yaml"')
    [note] = project.build().json["steps"]["job"]["notes"]
    assert note.startswith("a change in last.pt will not rerun")


def test_a_failure_names_a_log_with_all_the_output(project):
    spec(project, ["sh", "-c", "echo the cause >&2; seq 30; exit 1"])
    said = project.run(exit=1).stderr
    assert "the cause" not in said
    assert f"the whole output is in {LOG}" in said
    assert project.read(LOG).decode().split("\n") == [*("the cause", *map(str, range(1, 31)), "")]
    spec(project, ["true"])
    project.build()
    assert project.read(LOG) == b""


def test_a_success_shows_only_its_last_lines(project):
    spec(project, ["seq", "101", "130"])
    shown = [line for line in project.run().stderr.splitlines() if line[5:].isdigit() or ".log" in line]
    assert shown == [
        "job: 128",
        "job: 129",
        "job: 130",
        f"job: the whole output is in {LOG}",
    ]


def test_verbose_shows_the_output_while_the_program_runs(project):
    os.mkfifo(project.root / ".go")
    spec(project, ["sh", "-c", "echo waiting; cat .go; printf 'no line break'"])
    with project.spawn("-v") as build:
        assert "job| waiting\n" in iter(build.stderr.readline, "")
        project.write(".go", "")
        assert "job| no line break\n" in build.stderr.read()


def test_a_log_that_cannot_be_written_is_named(project):
    project.write(".releasebuild/release/logs", "")
    spec(project, ["true"])
    assert project.build(exit=1).errors == [f"{LOG}: cannot be written: File exists"]
