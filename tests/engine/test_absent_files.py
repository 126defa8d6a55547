"""`build --allow-missing` and `build --from`, in a clone that has the card and none of the data."""

import json
import shutil

import pytest

import releasebuild as rb
from releasebuild.engine.lock import folding
from support.toys import append, contents, learning_spec, lock, replace_in, write_all

pytestmark = pytest.mark.usefixtures("one_job")

SPEC = """
    [release]
    version = "1"
    [steps.loud]
    uses = "shout"
    inputs = "data/*"
    output = "dist/loud"
    [steps.files]
    uses = "copy"
    inputs = ["card.md", "raw/*"]
    output = "dist"
    [steps.sums]
    uses = "sha256sums"
    inputs = "dist"
    output = "dist/SHA256SUMS"
    [steps.audit]
    uses = "audit"
    inputs = "dist"
    [publish.shelf]
    folder = "dist"
    to = "../shelf/${version}"
"""


@pytest.fixture
def full(project):
    write_all(project, "card.md", "data/a.txt", "data/b.bin", "raw/c.bin", "raw/run.txt")
    (project.root / "raw/run.txt").chmod(0o755)
    learning_spec(project, SPEC)
    project.build()
    project.run("publish")
    return project


@pytest.fixture
def laptop(full, clone):
    return clone(full, "card.md")


def assert_as_with_the_data(laptop, full):
    """A build from scratch gives the same lock, and the same bytes for each file that the clone has."""
    for name in ("release.toml", "card.md"):
        full.write(name, laptop.read(name))
    shutil.rmtree(full.root / "dist")
    shutil.rmtree(full.root / ".releasebuild")
    (full.root / "release.lock").unlink()
    full.build()
    assert laptop.read("release.lock").decode() == full.read("release.lock").decode()
    assert contents(laptop).items() <= contents(full).items()


def step(uses, inputs, **more):
    table = {"uses": uses, "inputs": inputs, **more}
    return "\n".join(["[steps.new]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())])


def test_a_step_that_lacks_only_files_does_not_run(laptop):
    before = laptop.read("release.lock")
    run = laptop.build("--allow-missing")
    assert run.ran == []
    assert {"data/a.txt", "raw/c.bin", "dist/loud/a.txt", "dist/card.md"} < set(run.json["unseen"])
    assert laptop.read("release.lock") == before
    assert laptop.build(exit=1).errors == ["data/*: matches no file"]


def test_a_plain_build_in_a_clone_names_the_flags_but_a_typo_does_not(laptop, full):
    def hints(project):
        return [error.get("hint") for error in project.build(exit=1).json["steps"]["loud"]["errors"]]

    assert hints(laptop) == ["if the files are only on another machine, pass --from VERSION or --allow-missing"]
    replace_in(full, "release.toml", '"data/*"', '"dta/*"')
    assert hints(full) == [None]


def test_a_damaged_digest_is_not_taken_for_an_absent_file(laptop):
    replace_in(laptop, "release.lock", lock(laptop)["steps"]["loud"]["inputs"][0]["sha256"], "oops")
    error = "data/a.txt: is absent, and its digest in the lock is damaged"
    assert f"input {error}" in laptop.check("--allow-missing", exit=3).reasons("loud")
    assert laptop.build("--allow-missing", exit=1).errors == [error]


@pytest.mark.slow
def test_another_clone_can_write_the_new_files_again_and_publish_them(laptop, clone):
    laptop.write("card.md", "fixed")
    replace_in(laptop, "release.toml", '"1"', '"2"')
    laptop.build("--from", "1")
    runner = clone(laptop, "card.md", name="runner")
    runner.run("publish", "--from", "1", exit=1)
    assert runner.build("-B", "files", "sums", "--from", "1", "--locked").ran == ["files", "sums"]
    runner.run("publish", "--from", "1")
    runner.run("verify", "../shelf/2")
    assert runner.read("../shelf/2/card.md") == b"fixed"


@pytest.mark.slow
def test_a_new_card_needs_no_other_bytes(laptop, full):
    laptop.write("card.md", "fixed")
    replace_in(laptop, "release.toml", '"1"', '"2"')
    assert laptop.build("-n", "--from", "1").reasons("files") == ["input card.md changed"]
    assert rb.build(laptop.root / "release.toml", from_="1").status == "ok"
    assert laptop.files("dist") == ["SHA256SUMS", "card.md"]
    laptop.check("--allow-missing")
    assert_as_with_the_data(laptop, full)


@pytest.mark.slow
def test_a_gate_judges_what_changed_and_a_failure_leaves_the_lock(laptop, full):
    before = laptop.read("release.lock")
    laptop.write("card.md", "SECRET")
    assert laptop.build("--allow-missing", exit=1).errors == ["dist/card.md: has a secret"]
    assert laptop.read("release.lock") == before
    laptop.check("--allow-missing", exit=3)
    laptop.write("card.md", "card.md")
    laptop.build("--allow-missing")
    assert laptop.read("release.lock") == before
    assert_as_with_the_data(laptop, full)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["-j1"], pytest.param(["-j2"], marks=pytest.mark.slow)])
def test_a_task_gets_only_the_files_that_it_reads(laptop, full, flags):
    before = laptop.read("release.lock")
    append(laptop, "release.toml", step("peek", ["@loud", "raw"], output="peek.json"))
    run = laptop.build("--allow-missing", *flags, exit=1)
    assert run.errors == ["dist/loud/a.txt: is absent, and the step reads it"]
    assert "--from" in run.json["steps"]["new"]["errors"][0]["hint"]
    assert laptop.read("release.lock") == before
    run = laptop.build("--from", "1", *flags)
    assert (laptop.files("dist"), laptop.files("raw")) == (["loud/a.txt"], ["run.txt"])
    assert "dist/loud/b.bin" in run.json["unseen"]
    assert "dist/loud/a.txt" not in run.json["unseen"]
    assert_as_with_the_data(laptop, full)
    assert laptop.read("peek.json") == full.read("peek.json")


@pytest.mark.slow
def test_a_task_on_dask_gets_only_the_files_that_it_reads(laptop, full):
    pytest.importorskip("distributed")
    append(laptop, "release.toml", step("peek", "@loud", output="peek.json"))
    laptop.build("--from", "1", "--executor", "dask")
    assert laptop.files("dist") == ["loud/a.txt"]
    assert_as_with_the_data(laptop, full)


def test_a_program_gets_all_its_inputs(laptop, full):
    append(laptop, "release.toml", step("command", "dist", run=["sh", "-c", "cd dist && test -x run.txt"]))
    laptop.build("--from", str(full.root.parent / "shelf/1"))
    assert contents(laptop) == contents(full)


def test_a_published_file_that_was_altered_is_not_used(laptop, full):
    before = laptop.read("release.lock")
    (full.root.parent / "shelf/1/loud/a.txt").write_text("<DATA/X.TXT>")
    append(laptop, "release.toml", step("peek", "@loud", output="peek.json"))
    assert "a.txt" in laptop.build("--from", "1", exit=1).errors[0]
    assert laptop.read("release.lock") == before
    assert not (laptop.root / "dist/loud/a.txt").exists()


@pytest.mark.slow
def test_a_new_copy_needs_the_bytes(laptop, full):
    replace_in(laptop, "release.toml", 'output = "dist"\n', 'output = "dist"\nrename = {"card.md" = "README.md"}\n')
    append(laptop, "release.toml", step("copy", "raw/c.bin", output="more"))
    assert laptop.build("--allow-missing", exit=1).errors == ["raw/c.bin: is absent, and the step reads it"]
    laptop.build("--from", "1")
    assert laptop.read("more/c.bin") == b"raw/c.bin"
    assert_as_with_the_data(laptop, full)


def test_a_modified_copy_of_an_absent_file_is_not_taken_for_the_locked_one(laptop):
    laptop.write("dist/c.bin", "RAW/C.BIN")
    assert laptop.build("--allow-missing", exit=1).errors == ["raw/c.bin: is absent, and the step reads it"]
    laptop.build("--from", "1")
    assert laptop.read("dist/c.bin") == b"raw/c.bin"


def test_a_fetched_part_of_a_folder_is_not_taken_for_the_whole(full, clone):
    laptop = clone(full, "card.md", "data/a.txt", "data/b.bin")
    append(laptop, "release.toml", step("gate", "raw/c.bin"))
    laptop.build("--from", "1")
    assert "raw/c.bin: was fetched by an earlier build" in laptop.build(exit=1).errors[0]


@pytest.mark.slow
@pytest.mark.parametrize("change", ["edited", "deleted"])
def test_a_source_that_was_fetched_for_an_older_lock_does_not_undo_a_newer_one(full, clone, change):
    laptop = clone(full, "card.md")
    append(laptop, "release.toml", step("gate", "raw/*"))
    laptop.build("--from", "1")
    full.write("release.toml", laptop.read("release.toml"))
    if change == "edited":
        full.write("raw/c.bin", "newer")
    else:
        (full.root / "raw/c.bin").unlink()
    full.build()
    laptop.write("release.lock", full.read("release.lock"))  # git pull
    errors = laptop.build("--from", "1", "-k", exit=1).errors
    assert set(errors) == {"raw/c.bin: was fetched for an older lock, and is out of date"}
    assert laptop.read("release.lock") == full.read("release.lock")
    (laptop.root / "raw/c.bin").unlink()
    assert laptop.build("--from", "1").ran == []
    laptop.write("raw/run.txt", "my own edit")
    assert laptop.build("files", "--from", "1").ran == ["files"]


def test_a_source_on_a_mount_that_the_clone_lacks_is_fetched_to_another_folder(full, clone):
    replace_in(full, "release.toml", '"raw/*"]', '"${raw}/*"]')
    append(full, "release.toml", '[paths]\nraw = "raw"')
    full.build()
    laptop = clone(full, "card.md")
    laptop.write("raw", "no folder can be made here")
    append(laptop, "release.toml", step("gate", "${raw}/c.bin"))
    [error] = laptop.build("--from", "1", exit=1).json["steps"]["new"]["errors"]
    assert error["message"].startswith(f"${{raw}}/c.bin: cannot be written to {laptop.root}/raw/c.bin")
    assert "--set raw=FOLDER" in error["hint"]
    laptop.build("--from", "1", "--set", "raw=elsewhere")
    assert laptop.read("elsewhere/c.bin") == b"raw/c.bin"


def test_an_absent_source_is_dropped_by_exclude(laptop, full):
    replace_in(laptop, "release.toml", '"raw/*"]', '"raw/*"]\nexclude = "c.bin"')
    laptop.build("--allow-missing")
    assert b"c.bin" not in laptop.read("dist/SHA256SUMS")
    assert_as_with_the_data(laptop, full)


def test_an_entry_that_may_match_unknown_files_is_refused(laptop):
    replace_in(laptop, "release.toml", '"data/*"', '"dat[a]/*"')
    assert laptop.build("--allow-missing", exit=1).errors == [
        "dat[a]/*: may match absent files that the lock has never seen"
    ]


def test_a_failed_step_still_knows_its_sources(full, clone):
    full.write("card.md", "card.md")
    full.write("data/a.txt", "FAIL")
    full.build(exit=1)
    laptop = clone(full, "card.md")
    laptop.write("data/a.txt", "mended")
    assert laptop.build("--from", "1", exit=1).errors == ["data/b.bin: is absent, and the step reads it"]


def test_steps_that_saw_different_bytes_of_an_absent_source_stop_the_build(full, clone):
    append(full, "release.toml", step("gate", "raw"))
    full.build()
    full.write("raw/c.bin", "CHECK")
    full.build("audit")
    [error] = clone(full, "card.md").build("--allow-missing", exit=1).errors
    assert error == "input raw/c.bin is locked with another digest for files"


@pytest.fixture
def folded(project, monkeypatch):
    monkeypatch.setattr(folding, "MOST_SOURCES", 100)
    write_all(project, "card.md", "LICENSE", *(f"data/{kind}/{number}.jpg" for kind in "ab" for number in range(60)))
    return project


PACK = '[steps.pack]\nuses = "join"\ninputs = ["data", "LICENSE"]\noutput = "dist/all"\n'


def test_folded_sources_may_be_absent_unless_their_step_must_run(folded, clone):
    learning_spec(folded, PACK + step("copy", "card.md", output="dist"))
    folded.build()
    laptop = clone(folded, "card.md", "LICENSE")
    laptop.write("card.md", "fixed")
    assert laptop.build("--allow-missing").json["unseen"] == ["data/a/", "data/b/", "dist/all"]
    assert_as_with_the_data(laptop, folded)
    refusal = ["must run, but the lock holds its absent sources only by folder: data/a, data/b"]
    laptop.write("LICENSE", "other")
    assert laptop.build("--allow-missing", exit=1).errors == refusal
    laptop.write("LICENSE", "LICENSE")
    laptop.write("data/a/1.jpg", "data/a/1.jpg")
    assert laptop.build("--allow-missing", exit=1).errors == refusal
    shutil.rmtree(laptop.root / "data")
    append(laptop, "release.toml", '[steps.audit]\nuses = "audit"\ninputs = ["card.md", "data"]')
    assert laptop.build("--allow-missing", exit=1).errors == refusal


def test_nothing_is_learnt_of_folded_sources(folded):
    learning_spec(folded, step("audit", ["data", "card.md"]))
    folded.build()
    assert len(lock(folded)["steps"]["new"]["learnt"]["length"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("inputs", ["data", "data/*", "data/a/5.jpg", "data/a"])
def test_a_gate_that_saw_older_folded_data_is_out_of_date_without_the_data(folded, clone, inputs):
    learning_spec(folded, step("gate", inputs) + "\n" + PACK)
    folded.build()
    clone(folded, "LICENSE", name="before").check("--allow-missing")
    folded.write("data/a/5.jpg", "unseen by the gate")
    folded.build("pack")
    stale = clone(folded, "LICENSE", name="stale")
    stale.check("--allow-missing", exit=3)
    stale.build("--allow-missing", exit=1)
    folded.write("data/a/5.jpg", "sound")
    folded.build("pack")
    folded.build("new")
    clone(folded, "LICENSE", name="after").check("--allow-missing")


def test_records_merged_from_two_locks_must_agree_on_a_folder(folded, clone):
    learning_spec(folded, step("gate", "data") + "\n" + PACK)
    folded.build()
    merged = lock(folded)
    folded.write("data/a/5.jpg", "other")
    folded.build()
    merged["steps"]["pack"] = lock(folded)["steps"]["pack"]
    folded.write("release.lock", json.dumps(merged))
    reasons = clone(folded, "LICENSE").check("--allow-missing", exit=3).reasons("pack")
    assert reasons == ["input folder data/a is locked with another digest for new"]
