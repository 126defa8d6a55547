"""`ctx.learn`: what a step has found out stays in the lock."""

import shutil

import pytest

from support.toys import learning_spec, lock, replace_in, write_all

pytestmark = pytest.mark.usefixtures("one_job")


@pytest.fixture
def audited(project):
    write_all(project, "data/a", "data/b", "data/c")
    learning_spec(project, '[steps.audit]\nuses = "audit"\ninputs = "data/*"')
    project.build()
    shutil.rmtree(project.root / ".releasebuild")
    return project


def read(run):
    return [note for step in run.json["steps"].values() for note in step["notes"] if note.startswith("read")]


def test_only_changed_files_are_read_and_unused_entries_go(audited):
    audited.write("data/b", "other")
    (audited.root / "data/c").unlink()
    assert read(audited.build()) == ["read b"]
    assert sorted(lock(audited)["steps"]["audit"]["learnt"]["length"].values()) == [[5], [6]]


def test_other_code_learns_again_and_another_step_name_does_not(audited):
    replace_in(audited, "release.toml", "steps.audit", "steps.renamed")
    assert read(audited.build()) == []
    replace_in(audited, ".plugins/learning.py", "has a secret", "leaks")
    assert read(audited.build()) == ["read a b c"]


def test_always_learns_again_where_the_bytes_are(audited):
    before = audited.read("release.lock")
    assert read(audited.build("-B")) == ["read a b c"]
    (audited.root / "data/b").unlink()
    assert read(audited.build("-B", "--allow-missing")) == ["read a c"]
    assert audited.read("release.lock") == before


@pytest.mark.parametrize(
    ("content", "warning"), [("WARN", "data/b: is doubtful"), ("VAGUE", "something of 5 bytes is doubtful")]
)
def test_a_warning_comes_and_goes_with_its_item(audited, content, warning):
    audited.write("data/b", content)
    assert audited.build("-B").warnings == [warning]
    audited.write("data/a", "other")
    run = audited.build()
    assert (read(run), run.warnings) == (["read a"], [warning])
    stepwise = audited.read("release.lock")
    audited.build("-B")
    assert audited.read("release.lock") == stepwise
    audited.write("data/b", "sound")
    assert audited.build().warnings == []


def test_a_failed_check_fails_again(audited):
    audited.write("data/b", "SECRET")
    for _ in range(2):
        run = audited.build(exit=1)
        assert (read(run), run.errors) == (["read b"], ["data/b: has a secret"])


def test_a_gate_that_fails_when_rerun_is_recorded_even_without_all_files(audited):
    replace_in(audited, ".plugins/learning.py", 'b"SECRET" not in content', 'not os.path.exists(f"{file.path}~")')
    replace_in(audited, "release.toml", "data/*", "data/?")
    audited.build()
    audited.write("data/a~", "")
    (audited.root / "data/b").unlink()
    audited.build("-B", "--allow-missing", exit=1)
    assert audited.check("--allow-missing", exit=3).reasons("audit") == ["its last build failed"]
