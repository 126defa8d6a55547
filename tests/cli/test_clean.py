import pytest

from support.toys import contents, lock, replace_in, toy_spec, write_all


@pytest.fixture
def built(project):
    write_all(project, "src/a", "src/b", "dist/notes")
    toy_spec(
        project,
        """
        [steps.loud]
        uses = "shout"
        inputs = "src"
        output = "dist/loud"

        [steps.all]
        uses = "join"
        inputs = "@loud"
        output = "dist/all-1"
        """,
    )
    project.build("-j", "1")
    return project


def test_outputs_go_and_a_locked_build_brings_them_back(built):
    before, record = contents(built), built.read("release.lock")
    assert built.run("clean").stdout == "removed 3 files\n"
    assert [path.name for path in (built.root / "dist").iterdir()] == ["notes"]
    assert (built.files("src"), built.read("release.lock")) == (["a", "b"], record)
    assert built.build("--locked", "-j", "1").ran == ["loud", "all"]
    assert contents(built) == before


def test_a_modified_output_stays(built):
    built.write("dist/loud/src/a", "mine")
    assert "kept dist/loud/src/a: it was modified" in built.run("clean").stdout
    assert built.files("dist") == ["loud/src/a", "notes"]


def test_one_step_and_a_dry_run(built):
    before = contents(built)
    assert built.run("clean", "all", "-n", "--json").json["removed"] == ["dist/all-1"]
    assert contents(built) == before
    built.run("clean", "all")
    assert built.files("dist") == ["loud/src/a", "loud/src/b", "notes"]
    assert "did you mean loud?" in built.run("clean", "lound", exit=2).stderr


def test_leftovers_alone(built):
    replace_in(built, "release.toml", "all-1", "all-2")
    assert built.build().json["leftovers"] == ["dist/all-1"]
    assert built.run("clean", "--leftovers", "--json").json["removed"] == ["dist/all-1"]
    assert lock(built)["leftovers"] == []
    built.check()


def test_a_leftover_that_a_step_reads_stays(built):
    replace_in(built, "release.toml", "all-1", "all-2")
    replace_in(built, "release.toml", '"@loud"', '"dist/all-1"')
    built.build()
    assert built.run("clean", "--json").json["kept"] == ["dist/all-1"]
    assert built.files("dist") == ["all-1", "notes"]


def test_what_a_step_wrote_under_another_output_can_be_disowned_before_it_runs_again(built):
    replace_in(built, "release.toml", "all-1", "all-2")
    assert built.run("clean", "--disown", "all", "--json").json["disowned"] == ["dist/all-1"]
    assert built.build().json["leftovers"] == []


@pytest.mark.parametrize(("word", "removed"), [("c:b", ["b-x/f"]), ("*:x:*", ["a-x/f", "b-x/f"]), ("c:a", ["a-x/f"])])
def test_a_word_means_removed_instances_as_it_does_present_ones(project, word, removed):
    write_all(project, "f")
    step = '[steps.c]\nuses = "copy"\ninputs = "f"\noutput = "${size}-${kind}"'
    project.spec(f'[matrix]\nsize = ["a", "b"]\nkind = ["x"]\n{step}')
    project.build()
    replace_in(project, "release.toml", ', "b"', "")
    assert project.run("clean", word, "--json").json["removed"] == removed
