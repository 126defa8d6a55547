"""A pinned step gets the same bytes until `--update`."""

import pytest

from support.toys import append, contents, learning_spec, lock, replace_in

pytestmark = pytest.mark.usefixtures("one_job")

SPEC = """
    [steps.base]
    uses = "mirror"
    url = "toy://host/base"
    output = "base"
    [steps.loud]
    uses = "shout"
    inputs = "@base"
    output = "loud"
"""


@pytest.fixture
def move(project, tmp_path, monkeypatch):
    """Gives the source a new revision. It starts with the first."""

    def move(revision):
        (tmp_path / "source" / revision).mkdir(parents=True)
        for name in ("a.txt", "b.bin"):
            (tmp_path / "source" / revision / name).write_text(f"{name} {revision}")
        (tmp_path / "source/HEAD").write_text(revision)

    monkeypatch.setenv("TOY_SOURCE", str(tmp_path / "source"))
    move("one")
    learning_spec(project, SPEC)
    return move


def test_a_pin_outlives_a_failure_clean_always_other_options_and_a_new_name(project, move, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TOY_FAIL", "1")
        project.build(exit=1)
    assert lock(project)["steps"]["base"]["pin"] == {"origin": "toy://host/base", "value": {"revision": "one"}}
    assert any(name.endswith("started") for name in project.files("base"))
    move("two")
    project.build()
    project.run("clean")
    project.build("--locked")
    project.build("-B")
    assert contents(project, "base") == {"a.txt": b"a.txt one", "b.bin": b"b.bin one"}
    replace_in(project, "release.toml", "[steps.base]", '[steps.first]\ninclude = "*.txt"')
    replace_in(project, "release.toml", "@base", "@first")
    project.build()
    assert project.read("loud/base/a.txt") == b"<A.TXT ONE>"


def test_a_source_that_is_down_leaves_the_lock_of_a_clone_as_it_was(project, move, clone, monkeypatch):
    project.build()
    laptop = clone(project)
    monkeypatch.setenv("TOY_FAIL", "1")
    assert laptop.build(exit=1).errors == ["the line is down"]
    assert laptop.read("release.lock") == project.read("release.lock")
    assert laptop.build("--allow-missing").ran == []


def test_only_update_or_another_origin_moves_a_pin(project, move):
    project.build()
    assert project.build("--update").ran == []
    project.check("--remote")
    move("two")
    assert project.build().ran == []
    project.check()
    assert project.check("--remote", exit=3).reasons("base") == project.build("-n", "--update").reasons("base")
    project.build("--update", "--locked", exit=2)
    run = project.run("--update", "base", "--json")
    assert (run.ran, run.reasons("base")) == (["base", "loud"], ["moved to two"])
    move("three")
    replace_in(project, "release.toml", "host/base", "host/other")
    project.build()
    assert project.read("base/a.txt") == b"a.txt three"


def test_an_absent_file_comes_from_its_pinned_step(project, move, clone, tmp_path):
    project.build()
    move("two")
    append(project, "release.toml", '[steps.peek]\nuses = "peek"\ninputs = "@base"\noutput = "peek"')
    laptop = clone(project)
    assert laptop.build("--allow-missing").ran == ["peek"]
    assert contents(laptop, "base") == {"a.txt": b"a.txt one"}
    (tmp_path / "source/one/a.txt").write_text("a.txt ONE")
    [error] = clone(project, name="late").build("--allow-missing", exit=1).errors
    assert error == "base/a.txt: has other bytes at toy://host/base than the lock pins"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "variables"),
    [
        ("toy://me:SECRET@host/base?sig=SECRET", ""),
        ("${url}", 'url = "toy://me:SECRET@host/base?sig=SECRET"'),
        ("toy://host/${folder}?sig=${token}", 'folder = "base"\ntoken = "SECRET"'),
        ("${url}", 'url = "toy://${login}@host/base"\nlogin = "me:${word}"\nword = "SECRET"'),
    ],
)
def test_a_password_or_a_query_never_reaches_the_lock(project, move, url, variables):
    replace_in(project, "release.toml", "toy://host/base", url)
    append(project, "release.toml", f"[vars]\n{variables}")
    project.build()
    assert b"SECRET" not in project.read("release.lock")
    assert lock(project)["steps"]["base"]["options"]["url"] == "toy://host/base"
    replace_in(project, "release.toml", "SECRET", "RENEWED")
    project.check()


def test_a_url_under_inputs_is_a_mistake_whose_hint_shows_the_download_step(project):
    project.spec('[steps.files]\nuses = "copy"\ninputs = "s3://key:word@bucket/run"\noutput = "dist"')
    [error] = project.build(exit=2).json["errors"]
    assert error["message"] == "release.toml:3: steps.files.inputs has a URL, s3://bucket/run"
    assert 'uses = "download"\n  url = "s3://bucket/run"' in error["hint"]


def test_restoring_a_download_leaves_no_scratch_folder(project, move, clone, tmp_path):
    learning_spec(project, f'[steps.base]\nuses = "download"\nurl = "file://{tmp_path}/source/one"\noutput = "base"')
    project.build()
    laptop = clone(project)
    append(laptop, "release.toml", '[steps.gate]\nuses = "gate"\ninputs = "@base"')
    assert laptop.build("--allow-missing").ran == ["gate"]
    assert sorted(path.name for path in (laptop.root / "base").iterdir()) == ["a.txt", "b.bin"]
