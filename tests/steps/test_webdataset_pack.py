import json
import os
import random
import tarfile

import pytest

import releasebuild as rb
from support.images import JPEG, PNG
from support.seed import SEED
from support.shards import SerialProject, error, notes

TABLE = 'table = "rows.csv"\nkey = "file"\n'


@pytest.fixture
def project(project):
    return SerialProject(project.root)


def spec(project, options="", inputs="data"):
    project.spec(f'[steps.pack]\nuses = "webdataset-pack"\ninputs = "{inputs}"\noutput = "out"\n{options}')


def write(project, *names):
    for name in names:
        project.write(f"data/{name}", os.fsencode(name))


def shards(project):
    return {name: project.read(f"out/{name}") for name in project.files("out") if name.endswith(".tar")}


def places(project):
    return {
        sample["__key__"]: name for name in shards(project) for sample in rb.read_samples(project.root / "out" / name)
    }


def splits(project):
    return {key: name.partition("/")[0] for key, name in places(project).items()}


def samples(project):
    return {sample.pop("__key__"): sample for sample in rb.IndexedSamples(project.root / "out")}


def test_files_become_samples_with_keys_that_loaders_read_whole(project):
    stems = {
        "cat.1": "cat_1",
        "v1.0/a": "v1.0/a",
        "__x": "x__x",
        "cafe\u0301": "caf\xe9",
        "a\udce9": "a_xe9",
        "a\nb": "a_b",
        "n" * 120: "n" * 120,
    }
    write(project, *(f"{stem}.{extension}" for stem in stems for extension in ("TXT", "nii.gz")), "README.md")
    spec(project, 'ignore = "undecodable"')
    assert "left out: data/README.md" in notes(project.build("--strict"), "pack")
    assert project.files("out") == ["train/train-00000-of-00001.tar"]
    assert samples(project) == {
        f"data/{key}": {"txt": os.fsencode(f"{stem}.TXT"), "nii.gz": os.fsencode(f"{stem}.nii.gz")}
        for stem, key in stems.items()
    }


def test_a_sidecar_joins_its_sample_and_is_taken_down_with_it(project):
    for stem in "ab":
        write(project, f"{stem}.bin", f"{stem}.Seg.npy", f"{stem}.depth.npy", f"{stem}.bin.txt")
    write(project, "a.copy.bin", "a.2.txt")
    project.write("remove.txt", "b.bin")
    spec(project, 'remove = "remove.txt"\nignore = "mixed-extensions"')
    project.build("--strict")
    assert {key: set(sample) for key, sample in samples(project).items()} == {
        "data/a": {"bin", "seg.npy", "depth.npy", "bin.txt"},
        "data/a_copy": {"bin"},
        "data/a_2": {"txt"},
    }


def test_what_the_loaders_cannot_decode_warns(project):
    for name, content in {"a.txt": "café".encode(), "a.cls": b"7\n", "b.txt": b"caf\xe9", "b.cls": b"cat"}.items():
        project.write(f"data/{name}", content)
    spec(project)
    assert project.build().warnings == [
        "data/b.cls: does not hold a whole number [undecodable]",
        "data/b.txt: is not UTF-8 text [undecodable]",
    ]


@pytest.mark.parametrize(("folders", "warnings"), [("train/A train/b val/a", 1), ("train/A train/a val/a", 0)])
def test_classes_that_differ_in_case_alone_warn_unless_they_lie_side_by_side(project, folders, warnings):
    write(project, *(f"{folder}/1.txt" for folder in folders.split()))
    spec(project, "classes = true")
    assert [warning.endswith("[class-case]") for warning in project.build().warnings] == [True] * warnings


@pytest.mark.slow
def test_a_large_file_is_streamed_and_checked(project):
    image = PNG[:-12] + bytes(17 << 20) + PNG[-12:]
    for name, content in {"a": PNG, "b": image, "c": PNG}.items():
        project.write(f"data/{name}.png", content)
    spec(project)
    project.build()
    with tarfile.open(project.root / "out/train/train-00000-of-00001.tar") as tar:
        assert sorted(tar.extractfile(member).read() for member in tar) == sorted([PNG, PNG, image])
    project.write("data/b.png", image[:-1])
    assert error(project).startswith("data/b.png: is an image that is cut short")


def test_classes_sort_numbers_as_numbers_and_may_be_called_train(project):
    write(project, "10/a.txt", "9/a.txt", "train/a.txt", "test/a.txt")
    spec(project, "classes = true")
    project.build("--strict")
    assert project.read("out/classes.txt") == b"9\n10\ntest\ntrain\n"
    assert {key: sample["cls"] for key, sample in samples(project).items()} == {
        "data/9/a": b"0",
        "data/10/a": b"1",
        "data/test/a": b"2",
        "data/train/a": b"3",
    }
    assert set(splits(project).values()) == {"train"}
    write(project, "stray.txt")
    assert error(project).startswith("data/stray.txt: lies beside the folders of the classes")


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("train val", "train val"),
        ("Train2017 seg-test", "train2017 seg_test"),
        ("en/train en/test de/train", "train test train"),
        ("train/cat test/cat unlabeled", "train test unlabeled"),
        ("train test extra spare unlabeled", "train test extra spare unlabeled"),
        ("validation/cat validation/dog", "validation validation"),
        ("test_tube bullet_train cat dog", "train train train train"),
    ],
)
def test_folders_named_like_splits(project, folders, expected):
    write(project, *(f"{folder}/a.txt" for folder in folders.split()))
    spec(project)
    project.build("--strict")
    assert splits(project) == {f"data/{a}/a": b for a, b in zip(folders.split(), expected.split(), strict=True)}


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ('shard_size = "25kB"', {"train": 4, "test": 1}),
        ("shard_size = { train = 45000 }", {"train": 2, "test": 1}),
        ('shards = { train = 3 }\nshard_size = "1kB"', {"train": 3, "test": 1}),
        ("shards = 5", {"train": 5, "test": 1}),
    ],
)
def test_the_number_of_shards(project, options, counts):
    write(project, "test/a.txt", *(f"train/{number}.txt" for number in range(60)))
    spec(project, options)
    assert f"train: 60 samples, 61.4 kB, {counts['train']} shards" in notes(project.build("--strict"), "pack")
    expected = {f"{split}/{split}-{at:05}-of-{count:05}.tar" for split, count in counts.items() for at in range(count)}
    assert set(shards(project)) == set(places(project).values()) == expected


def test_the_shards_of_another_count_are_removed(project):
    write(project, *(f"{number}.txt" for number in range(20)))
    for count in (2, 1):
        spec(project, f"shards = {count}")
        project.build("--strict")
    assert project.files("out") == ["train/train-00000-of-00001.tar"]


def test_the_placement_of_released_datasets_never_changes(project):
    write(project, *(f"{letter}.txt" for letter in "abcdefgh"))
    spec(project, "splits = { train = 0.7, test = 0.3 }\nshards = 2")
    project.build()
    expected = "g test 0, e train 0, b train 1, c train 1, h train 1, f train 1, d train 1, a train 1"
    assert [f"{key[-1]} {name.split('/')[0]} {name[-14]}" for key, name in places(project).items()] == expected.split(
        ", "
    )
    before = list(places(project))
    spec(project, "splits = { train = 0.7, test = 0.3 }\nshards = 2\nseed = 1")
    project.build()
    assert list(places(project)) != before


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
def test_no_addition_or_removal_moves_another_sample_between_splits(project, grouped):
    rng = random.Random(SEED)
    pool = {f"{rng.choice(['a', 'b/c', 'd'])}/{number}.txt": rng.randrange(60) for number in range(150)}
    spec(
        project,
        'splits = { train = 0.6, val = 0.2, test = 0.2 }\nshard_size = "16kB"\n' + TABLE + grouped * 'group = "who"',
    )
    seen, earlier = {}, set()
    for size in (1, 150, *rng.choices(range(2, 150), k=5)):
        present = rng.sample(sorted(pool), size)
        for name in earlier.difference(present):
            (project.root / "data" / name).unlink()
        write(project, *set(present) - earlier)
        earlier = set(present)
        project.write("rows.csv", "file,who\n" + "".join(f"{name},{pool[name]}\n" for name in present))
        project.build()
        placed = splits(project)
        assert len(placed) == size
        for key, split in placed.items():
            assert seen.setdefault(pool[f"{key[5:]}.txt"] if grouped else key, split) == split
    assert 0.35 < list(seen.values()).count("train") / len(seen) < 0.85


@pytest.mark.slow
def test_a_takedown_or_an_addition_rewrites_one_shard(project):
    names = [f"{'ab'[number % 2]}/{number}.txt" for number in range(80)]
    write(project, *names)
    project.write("rows.csv", "file,n\n" + "".join(f"{name},1\n" for name in names))
    project.write("remove.txt", "")
    spec(project, f'{TABLE}classes = true\nshards = 4\nremove = "remove.txt"')
    project.build("--strict", "-j", "2")

    def changed():
        before, times = shards(project), {name: (project.root / "out" / name).stat() for name in shards(project)}
        run = project.build()
        found = [name for name, data in shards(project).items() if data != before[name]]
        assert found == [
            name for name, old in times.items() if (project.root / "out" / name).stat().st_ino != old.st_ino
        ]
        return found, run

    home = places(project)["data/b/7"]
    project.write("remove.txt", "\ufeff# asked in May\r\n7.TXT, the owner\r\n\r\nlost.txt\r\n")
    found, run = changed()
    assert (found, run.warnings) == ([home], [])
    assert "removed 1 sample; gone already: lost.txt" in notes(run, "pack")
    assert "1 of 4 items ran" in notes(run, "pack")
    assert "data/b/7" not in places(project)

    (project.root / "data/b/7.txt").unlink()
    found, run = changed()
    assert found == []
    assert run.warnings[0].startswith("remove.txt: matches no sample")

    write(project, "a/new.txt")
    project.write("rows.csv", project.read("rows.csv") + b"new.txt,1\n")
    assert changed()[0] == [places(project)["data/a/new"]]


@pytest.mark.parametrize(
    "table",
    [
        'file,note\na/1.x.txt,"café, 007"\nb/1.x.txt,\n',
        '\ufeffMy rows\r\n\r\n;note;file\r\n0;café, 007; data\\a\\1.x.TXT\r\n;;\r\n1;;"b/1.x"\r\n',
        "file\tnote\n/mnt/old/data/a/1.x.txt\tcafé, 007\n./b/1_x\n",
        '{"file": "a/1.x.txt", "note": "café, 007"}\n\n{"note": "", "file": "b/1.x.txt"}',
        '[{"file": "a/1.x.txt", "note": "café, 007"},\n {"note": "", "file": "b/1.x.txt"}]',
    ],
)
def test_a_row_becomes_the_json_member_however_the_table_is_saved(project, table):
    write(project, "a/1.x.txt", "b/1.x.txt")
    project.write("data/rows.csv", table)
    spec(project, 'table = "data/rows.csv"\nkey = "File"')
    project.build("--strict")
    rows = {key: json.loads(sample["json"]) for key, sample in samples(project).items()}
    assert {key: row["note"] for key, row in rows.items()} == {"data/a/1_x": "café, 007", "data/b/1_x": ""}
    assert all(row.keys() == {"file", "note"} for row in rows.values())


def test_bad_input_is_reported_all_at_once_and_the_release_stays(project):
    project.write("data/a/ok.jpg", JPEG)
    project.write("rows.csv", "file,who\nok.jpg,1\n")
    spec(project, f'{TABLE}group = "who"')
    project.build()
    before = shards(project)
    files = {"a/x.1.jpg": JPEG, "a/x_1.jpg": JPEG, "a/cut.jpg": JPEG[:-2], "b/cut.jpg": b"", "a/ok.JPG": JPEG}
    for name, content in {**files, "a/more.jpg": JPEG, "a/more.json": b"{", "a/last.jpg": JPEG}.items():
        project.write(f"data/{name}", content)
    rows = ["ok.jpg,1", "ok,2", "x.1.jpg,", "gone.jpg,1", "cut.jpg,1", "a/cut,1", "b/cut,1", "more,1,2", "last.jpg"]
    project.write("rows.csv", "\n".join(["file,who", *rows]))
    assert sorted(message.partition(": Expecting")[0] for message in project.build(exit=1).errors) == [
        "data/a/cut.jpg: is an image that is cut short: it lacks the end of a JPEG file [cut-image]",
        "data/a/more.json: has the same key and extension as what the step writes: data/a/more.json",
        "data/a/more.json: is not valid JSON",
        "data/a/ok.jpg: has the same key and extension as data/a/ok.JPG: data/a/ok.jpg",
        "data/a/x_1.jpg: has no row in rows.csv",
        "data/a/x_1.jpg: has the same key as data/a/x.1.jpg: data/a/x_1",
        "data/b/cut.jpg: is empty (0 bytes) [not-an-image]",
        "rows.csv: row 10 ends after 1 of 2 cells, so the file seems to be cut short",
        "rows.csv: row 3 is a second row for data/a/ok.JPG, after row 2",
        "rows.csv: row 4 has no who, so its split cannot be chosen",
        "rows.csv: row 5 names gone.jpg, but no such file is among the inputs",
        "rows.csv: row 6 names cut.jpg, which fits 2 samples: data/a/cut.jpg, data/b/cut.jpg",
        "rows.csv: row 9 has 3 cells, but the header has 2",
    ]
    assert shards(project) == before


@pytest.mark.parametrize(("entry", "exit"), [("data/a/cat_1", 0), ("CAT.1.jpg", 0), ("a/cat.2", 1), ("b/cat.1.jpg", 1)])
def test_the_row_of_a_deleted_file_may_stay_if_it_was_taken_down(project, entry, exit):
    write(project, "a/cat.3.txt")
    project.write("rows.csv", "file\na/cat.1.jpg\na/cat.3.txt\n")
    project.write("remove.txt", entry)
    spec(project, f'{TABLE}remove = "remove.txt"')
    project.build(exit=exit)


def test_a_flood_of_one_mistake_is_counted(project):
    write(project, *(f"{number}.txt" for number in range(40)))
    project.write("rows.csv", "file\n")
    spec(project, TABLE)
    errors = project.build(exit=1).errors
    assert len(errors) == 25
    assert errors[-1].endswith("(and 15 more like it)")


@pytest.mark.parametrize(
    ("table", "options", "problem"),
    [
        ("name,who\n", "", "rows.csv: has no header with the column file"),
        ("file,who\ntrain/a,1\ntest/a,2\n", 'group = "patient"', "rows.csv: has no column patient"),
        ("file,who\ntrain/a,1\ntest/a,1\n", 'group = "who"', "data/test/a.txt of the same group, 1, is in test"),
        ('{"file": "train/a"}\n{"file": "test/a"}\n{"fi', "", "rows.csv: row 3 is not valid JSON"),
        ('# exported\n{"file": "train/a"}\n{"file": "test/a"}', "", "rows.csv: row 1 is not valid JSON"),
        ("file,who\ntrain/a,1\ntest/a,1.0\n", 'group = "who"', "of the same group, 1, is in test"),
        (
            "file\ntrain/a\ntest/a\n",
            "shards = { val = 2 }",
            "shards names the split val, but the splits are test, train",
        ),
        ("file\ntrain/a\ntest/a\n", 'remove = "a.txt"', "a.txt: row 1 names a.txt, which fits 2 samples"),
        ("file\ntrain/a\ntest/a\n", "classes = true", "the files lie in test, train, not in a folder for each class"),
    ],
)
def test_mistakes_are_named(project, table, options, problem):
    write(project, "train/a.txt", "test/a.txt")
    project.write("rows.csv", table)
    project.write("a.txt", "a.txt")
    spec(project, TABLE + options)
    assert problem in error(project)


def test_a_group_stays_together_in_any_letter_case(project):
    names = [f"{case}{number}" for number in range(12) for case in "ab"]
    write(project, *(f"{name}.txt" for name in names))
    project.write("rows.csv", "file,who\n" + "".join(f"{name},{'pP'[name[0] == 'a']}{name[1:]}\n" for name in names))
    spec(project, f'{TABLE}group = "who"\nsplits = {{ train = 0.5, holdout = 0.5 }}')
    assert "datasets finds holdout only if the card's configs say so" in notes(project.build("--strict"), "pack")
    placed = splits(project)
    assert all(placed[f"data/a{number}"] == placed[f"data/b{number}"] for number in range(12))


def test_what_datasets_could_not_load_warns(project):
    write(project, "a.txt", "b.txt", "c.text", "NOTES")
    spec(project)
    bare, mixed = project.build().warnings
    assert bare.endswith("without an extension: data/NOTES")
    assert "2 with txt (such as data/a.txt), 1 with text (such as data/c.text) [mixed-extensions]" in mixed


@pytest.mark.parametrize(
    "option",
    [
        'table = "rows.csv"',
        'group = "who"',
        "splits = { train = 0.9 }",
        'splits = { "../a" = 1 }',
        'shard_size = { train = "big" }',
        "shards = 0",
    ],
)
def test_options_that_cannot_work_are_refused_before_the_build(project, option):
    write(project, "a.txt")
    spec(project, option)
    assert f"steps.pack.{option.split()[0]}" in error(project, exit=2)


def test_a_takedown_removes_the_caption_of_a_file_that_is_deleted(project):
    write(project, "1.txt", "2.txt")
    project.write("remove.txt", "1.jpg\n")
    spec(project, 'remove = "remove.txt"')
    project.build()
    assert list(samples(project)) == ["data/2"]


@pytest.mark.parametrize("entry", ["dog/", "data/dog", "data\\dog\\", "dog/*", "2*.txt, asked in May"])
def test_a_takedown_of_a_folder_or_a_pattern_is_not_called_gone(project, entry):
    write(project, "cat/1.txt", "cat/3.txt", "dog/2.txt")
    project.write("remove.txt", f"1.txt\nbird/\n{entry}\n")
    spec(project, 'remove = "remove.txt"')
    [message] = project.build(exit=1).errors
    assert message.startswith("remove.txt: row 3 is a folder or a pattern, so it would not remove data/dog/2.txt")


@pytest.mark.parametrize("entry", ["a\xa0cat.txt", "a\u202fcat.txt", "\u200ea cat.txt\u200b", "a c\xadat.txt"])
def test_a_name_that_was_copied_from_a_page_is_taken_down(project, entry):
    write(project, "a cat.txt", "1.txt", "2.txt")
    project.write("remove.txt", f"1.txt\n{entry}\n")
    spec(project, 'remove = "remove.txt"')
    project.build()
    assert list(samples(project)) == ["data/2"]


def test_no_sample_that_a_takedown_names_ships_unannounced(project):
    stays = ["1.txt, 2.txt", "1.txt\tdata/2", "1;2", "1.txt 2.txt", "1 and 2", "gone.txt,'2.txt'", "2024-05-01|./2.txt"]
    stays += ["- 2.txt", "2 by its owner", "please remove 2.jpg.", "cat dog", "1.txt, 2.txt (twins)", "1.txt, a cat"]
    stays += ["7", "2.0"]
    remarks = ['"1","court, 2"', "1.txt, 2", "1, asked on 2 May", "1.txt # like 2.txt", "# 2.txt", "Of 2 May"]
    remarks += ["1.txt, 3.txt", "3.txt"]
    write(project, "1.txt", "2.txt", "3.txt", "cat.txt", "dog.txt", "a cat.txt", "007.txt")
    project.write("remove.txt", "\n".join([*stays, *remarks, "1.txt, a copy of 2.txt"]))
    spec(project, 'remove = "remove.txt"')
    run = project.build(exit=1)
    assert sorted(int(message.split()[2]) for message in run.errors) == list(range(1, len(stays) + 1))
    message = "has 2.txt among other text, so it does not remove data/2.txt [not-removed]"
    assert [run.errors[2], *run.warnings] == [f"remove.txt: row {row} {message}" for row in (1, 24)]
    spec(project, 'remove = "remove.txt"\nignore = "not-removed"')
    project.build("--strict")
    assert sorted(samples(project)) == ["data/007", "data/2", "data/a cat", "data/cat", "data/dog"]
