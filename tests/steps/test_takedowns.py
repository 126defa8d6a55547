"""An entry of `remove` is never called gone while its sample ships."""

import cProfile

import pytest

import releasebuild as rb
from releasebuild.data.shards.samples.gathering import Sample
from releasebuild.data.shards.samples.lookup import Lookup
from support.shards import notes

pytestmark = pytest.mark.usefixtures("one_job")

GROUPED = 'table = "rows.csv"\nkey = "file"\ngroup = "speaker"\n'
SPEAKERS = {"cat/1.txt": "ann", "cat/a b.txt": "Bob", "dog/2.txt": "bob", "dog/3.txt": "007"}


def prepare(project, names, entries, options="", inputs="data"):
    for name in names:
        project.write(f"data/{name}", "{}")
    project.write("rows.csv", "file,speaker\n" + "".join(f"{name},{who}\n" for name, who in SPEAKERS.items()))
    project.write("remove.txt", entries)
    step = f'[steps.pack]\nuses = "webdataset-pack"\ninputs = "{inputs}"\nremove = "remove.txt"\noutput = "out"\n'
    project.spec(step + options)


def shipped(project):
    return sorted(sample["__key__"].removeprefix("data/") for sample in rb.IndexedSamples(project.root / "out"))


@pytest.mark.parametrize("entry", ["group:bob", "\ufeffGroup: BOB, asked in May\r\n", "bob\ngroup:bob"])
def test_a_group_is_removed_whole_and_its_files_may_be_deleted(project, entry):
    prepare(project, SPEAKERS, entry, GROUPED)
    assert "removed 2 samples" in notes(project.build("--strict"), "pack")
    (project.root / "data/dog/2.txt").unlink()
    project.build("--strict")
    assert shipped(project) == ["cat/1", "dog/3"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "exact"),
    [
        ("ann", "group:ann"),
        ("ann, asked in May", "group:ann"),
        ("speaker=ann", "group:ann"),
        ("group:7", "group:007"),
        ("2024-05-01, group:ann", "data/cat/1.txt"),
        ("train/data/cat/1.txt", "data/cat/1.txt"),
        ("photos/cat/1.txt", "data/cat/1.txt"),
        ("/mnt/photos/CAT/1", "data/cat/1.txt"),
        ("https://example.org/v1/cat/a%20b.txt?download=1", "data/cat/a b.txt"),
        ("a%20b.txt", "data/cat/a b.txt"),
        ("cat/1.001", "data/cat/1.txt"),
    ],
)
def test_an_entry_that_almost_fits_fails_and_is_shown_the_exact_form(project, entry, exact):
    prepare(project, SPEAKERS, f"2.txt\n{entry}\n", GROUPED)
    run = project.build(exit=1)
    assert [message.endswith(f"does not remove {exact} [not-removed]") for message in run.errors] == [True]
    prepare(project, SPEAKERS, f"2.txt\n{exact}\n", GROUPED)
    assert "removed 2 samples\n" in notes(project.build("--strict"), "pack")


def test_a_folder_before_the_whole_name_is_another_prefix(project):
    prepare(project, ["1.txt", "2.txt", "3.txt"], "1.txt\ntrain/2.txt", inputs="data/*")
    run = project.build(exit=1)
    assert run.errors[0].endswith("does not remove data/2.txt [not-removed]")
    assert "gone already" not in run.stderr


@pytest.mark.parametrize("entry", ["dog/1.txt", "bird/1.txt", "data/old/cat/1.txt", "/mnt/data/dog/1.txt", "group:cy"])
def test_the_same_base_name_in_another_folder_is_gone_already(project, entry):
    prepare(project, SPEAKERS, f"2.txt\n{entry}\n", GROUPED)
    assert f"removed 1 sample; gone already: {entry}" in notes(project.build("--strict"), "pack")
    assert "cat/1" in shipped(project)


def test_a_group_needs_the_option(project):
    prepare(project, SPEAKERS, "2.txt\ngroup:ann\n")
    assert project.build(exit=1).errors == ["remove.txt: row 2 names a group, but the step has no option group"]


@pytest.mark.parametrize(
    ("entry", "left"),
    [
        ("b.dcm", ["b.txt"]),
        ("b.nii.gz", ["b.txt"]),
        ("b.HEIC", ["b.txt", "b.meta.json"]),
        ("b.seg.png", ["b.txt"]),
        ("b.jpg", ["b.meta.json", "b.caption.txt", "b.jpg.json"]),
        ("data/b", ["b.meta.json", "b.caption.txt"]),
    ],
)
def test_a_deleted_file_takes_the_rest_of_its_sample(project, entry, left):
    prepare(project, ["a.txt", *left], entry)
    project.build("--strict")
    assert shipped(project) == ["a"]


def test_a_copy_is_another_sample(project):
    prepare(project, ["a.txt", "b.copy.txt", "c.txt"], "c.txt\na.copy.txt\nb.txt\n")
    project.build("--strict")
    assert shipped(project) == ["a", "b_copy"]


def test_absolute_paths_with_one_base_name_take_linear_work():
    def calls(count):
        files = [rb.InputFile(name, name, name, 0, False) for name in map("img/p{}/scan.wav".format, range(count))]
        lookup = Lookup([Sample(file.name[:-4], file.name[:-4], [("wav", file)]) for file in files])
        with cProfile.Profile() as profile:
            for gone in map("/mnt/img/p{}/scan.wav".format, range(count, 2 * count)):
                assert lookup.matches(gone) == lookup.resembling(gone) == []
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(400) < 5 * calls(100)
