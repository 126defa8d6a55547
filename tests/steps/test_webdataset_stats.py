import hashlib
import json

import pytest

from support.images import JPEG, PNG, WEBP
from support.shards import (
    CASES,
    COMPRESS,
    SerialProject,
    assert_verdict,
    case_path,
    error,
    labelled_shard,
    make_tar,
    notes,
)

LABELLED = 'category = "synset_id"\nobject = "obj_id"\n'


def spec(project, options="", inputs="shards"):
    project.spec(f'[steps.stats]\nuses = "webdataset-stats"\ninputs = "{inputs}"\noutput = "stats.json"\n{options}')


def stats(project):
    return json.loads(project.read("stats.json"))


def counts(project):
    return {name: split["n_samples"] for name, split in stats(project)["splits"].items()}


@pytest.fixture
def project(project):
    return SerialProject(project.root)


@pytest.fixture
def dataset(project):
    project.write("shards/train/0.tar", labelled_shard("n01/a", "n01/a", "n02/a"))
    project.write("shards/train/1.tar", labelled_shard("n01/b", prefix="t"))
    project.write("shards/val/0.tar", labelled_shard("n01/z", prefix="v"))
    return project


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_stored_case_gets_its_verdict(project, name):
    case = CASES[name]
    project.write(f"shards/{case['file']}", case_path(name).read_bytes())
    spec(project, LABELLED)
    if assert_verdict(project.build(exit=None), case, case["stats"]) == "refuse":
        assert "stats.json" not in project.files()
    else:
        assert counts(project) == {"all": case["samples"]}


def test_the_whole_document(dataset):
    dataset.write("labels.tsv", "n01\tchair\n")
    dataset.write("shards/val/dataset_info.json", '{"n_sequences": 1, "fps": 24}')
    spec(dataset, LABELLED + 'unit = "sequences"\nlabels = "labels.tsv"\ninfo_fields = "fps"')
    run = dataset.build()
    document = stats(dataset)
    assert json.dumps(document) == json.dumps(document, sort_keys=True)
    splits = document.pop("splits")
    assert document == {
        "n_objects_total": 4,
        "objects": {"n01": ["a", "b", "z"], "n02": ["a"]},
        "object_overlap_between_splits": {"train|val": 0},
        "splits_are_object_disjoint": True,
    }
    assert splits["train"] == {
        "n_shards": 2,
        "n_sequences": 4,
        "n_objects": 3,
        "bytes": 20480,
        "fps": None,
        "extensions": {"jpg": {"count": 4, "bytes": 73}, "meta.json": {"count": 4, "bytes": 140}},
        "sequences_per_category": {
            "n01": {"name": "chair", "n_sequences": 3, "n_objects": 2},
            "n02": {"name": "?", "n_sequences": 1, "n_objects": 1},
        },
        "objects": {"n01": ["a", "b"], "n02": ["a"]},
    }
    assert splits["val"]["fps"] == 24
    assert run.warnings == []
    assert "train: 2 shards, 4 sequences, 3 objects" in notes(run, "stats")


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ("", set()),
        ('category = "synset_id"', {"samples_per_category"}),
        ('object = "obj_id"', {"n_objects", "objects"}),
    ],
)
def test_keys_appear_only_with_their_options(dataset, options, keys):
    spec(dataset, options)
    dataset.build()
    assert stats(dataset)["splits"]["val"].keys() == {"n_shards", "n_samples", "bytes", "extensions"} | keys
    assert ("n_objects_total" in stats(dataset)) == ("objects" in keys)


def test_only_what_changed_is_scanned(dataset):
    dataset.write("labels.tsv", "n01\tchair\n")
    spec(dataset, LABELLED + 'labels = "labels.tsv"')
    assert "3 of 3 items ran" in notes(dataset.build(), "stats")
    assert dataset.build().ran == []
    dataset.write("shards/val/1.tar", COMPRESS["zstd"](labelled_shard("n02/y")))
    assert "1 of 4 items ran" in notes(dataset.build(), "stats")
    dataset.write("labels.tsv", "n01\tstool\n")
    assert "0 of 4 items ran" in notes(dataset.build(), "stats")
    assert stats(dataset)["splits"]["val"]["samples_per_category"]["n01"]["name"] == "stool"


@pytest.mark.slow
def test_all_bad_shards_are_reported_and_good_ones_remembered(dataset):
    for name in ("truncated_in_data", "bad_header_checksum", "invalid_json"):
        dataset.write(f"shards/train/{name}.tar", case_path(name).read_bytes())
    spec(dataset, LABELLED + "expect = { train = { samples = 4 } }")
    errors = dataset.build("-j", "2", exit=1).errors
    assert len(errors) == 3
    assert all("member 00000" in message and "offset" in message for message in errors)
    for name in ("truncated_in_data", "bad_header_checksum", "invalid_json"):
        (dataset.root / f"shards/train/{name}.tar").unlink()
    assert "0 of 3 items ran" in notes(dataset.build(), "stats")


@pytest.mark.parametrize(
    ("inputs", "paths", "expected"),
    [
        ("shards", ["0.tar", "1.TAR"], {"all": 2}),
        ("shards", ["clean/0.tar"], {"clean": 1}),
        ("shards/**/*.tar", ["train/0.tar"], {"train": 1}),
        ("shards", ["train/a/0.tar", "train/b/0.tar", "val/0.tar"], {"train": 2, "val": 1}),
        ("shards/*/*.tar", ["train/0.tar", "val/0.tar"], {"train": 1, "val": 1}),
        (".", ["train/0.tar", "val/0.tar"], {"train": 1, "val": 1}),
    ],
)
def test_splits_are_folders(project, inputs, paths, expected):
    for path in paths:
        project.write(f"shards/{path}", labelled_shard("n01/a"))
    spec(project, inputs=inputs)
    project.build()
    assert counts(project) == expected


def test_a_shard_beside_the_splits_fails(dataset):
    dataset.write("shards/stray.tar", labelled_shard("n01/a"))
    spec(dataset)
    assert "no split, beside the folders of the splits: shards/stray.tar" in error(dataset)


def test_inputs_without_a_shard_fail(project):
    project.write("shards/README.md", "soon")
    spec(project)
    assert "no shard among the inputs" in error(project)


@pytest.mark.parametrize(
    ("splits", "problem"),
    [
        ('train = "train-*", val = ["val-*", "dev-*"]', None),
        ('train = "train-*"', "shards in no split: shards/val-0.tar"),
        ('train = "*", val = "val-*"', "more than one split: shards/val-0.tar (train and val)"),
        ('train = "train-*", val = "val-*", test = "test-*"', "matches no shard: test"),
    ],
)
def test_splits_by_pattern(project, splits, problem):
    for name in ("train-0", "train-1", "val-0"):
        project.write(f"shards/{name}.tar", labelled_shard("n01/a"))
    project.write("shards/dataset_info.json", '{"n_samples": 3}')
    spec(project, f"splits = {{ {splits} }}")
    if problem:
        assert problem in error(project)
    else:
        assert project.build().warnings == []
        assert counts(project) == {"train": 2, "val": 1}


def test_expected_counts(dataset):
    spec(dataset, LABELLED + "expect = { train = { shards = 2, samples = 5, objects = 3 }, test = { shards = 1 } }")
    assert sorted(dataset.build(exit=1).errors) == [
        "expected a split named test, but the splits are train, val",
        "split train has 4 samples, but 5 are expected",
    ]


def test_a_shared_object_warns_or_fails(dataset):
    dataset.write("shards/val/1.tar", labelled_shard("n01/b", "n03/a"))
    spec(dataset, LABELLED)
    (warning,) = dataset.build().warnings
    assert warning.endswith("share 1 object: n01/b")
    assert stats(dataset)["object_overlap_between_splits"] == {"train|val": 1}
    assert stats(dataset)["splits_are_object_disjoint"] is False
    spec(dataset, LABELLED + "disjoint = true")
    assert error(dataset) == warning


def test_an_id_is_the_same_as_number_or_text(project):
    for split, id_ in {"a": 7, "b": "7", "c": 7.0}.items():
        project.write(f"shards/{split}/0.tar", make_tar([("0.json", {"scene": {"ids": [id_]}})]))
    spec(project, 'object = "scene.ids.0"')
    project.build()
    assert stats(project)["objects"] == ["7"]


def test_shared_content_fails_with_both_members(dataset):
    spec(dataset, 'disjoint_content = ".JPG"')
    dataset.build()
    dataset.write("shards/val/1.tar.gz", COMPRESS["gzip"](make_tar([("copy.jpg", b"picture t0 of n01/b")])))
    assert "t0.jpg in shards/train/1.tar = copy.jpg in shards/val/1.tar.gz" in error(dataset)


def test_the_metadata_member_can_be_hashed_too(project):
    for split in ("train", "val"):
        project.write(f"shards/{split}/0.tgz", COMPRESS["gzip"](labelled_shard("n01/a")))
    spec(project, LABELLED + 'disjoint_content = "meta.json"')
    assert "share the content of 1 member" in error(project)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ('category = "label"', "no sample's metadata has the category field label"),
        (LABELLED + 'metadata = "info.json"', "no sample has a info.json member"),
        ('disjoint_content = "png"', "no sample has a png member"),
        (LABELLED + 'disjoint = true\nsplits = { all = "*" }', "nothing to compare"),
    ],
)
def test_a_check_that_looked_at_nothing_fails(dataset, options, problem):
    spec(dataset, options)
    assert problem in error(dataset)


def test_a_split_without_objects_is_not_disjoint_by_default(dataset):
    dataset.write("shards/test/0.tar", make_tar([("0.jpg", b"unlabelled")]))
    spec(dataset, LABELLED + "disjoint = true")
    assert "split test has no objects" in error(dataset)


def test_meta_json_is_preferred_and_other_json_then_ignored(project):
    members = [("0.json", b"not json"), ("0.meta.json", {"c": "x"}), ("1.json", b"{"), ("1.meta.json", {"c": "x"})]
    project.write("shards/0.tar", make_tar(members))
    spec(project, 'category = "c"')
    assert project.build().warnings == []
    assert stats(project)["splits"]["all"]["samples_per_category"] == {"x": {"name": "?", "n_samples": 2}}


@pytest.mark.parametrize(
    ("metadata", "problem"),
    [
        (b" " * ((16 << 20) + 1), "limit of 16 MiB"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"c": "x"} {}', "not valid JSON"),
        (b'{"c": [["x"], "y"]}', "not a single value"),
    ],
    ids=["large", "deep", "two documents", "list"],
)
def test_bad_metadata_fails_with_its_member(project, metadata, problem):
    project.write("shards/0.tar", make_tar([("0.json", metadata)]))
    spec(project, 'category = "c"')
    message = error(project)
    assert "member 0.json at offset 0" in message
    assert problem in message


def test_a_stale_count_in_dataset_info_warns(dataset):
    dataset.write("shards/train/dataset_info.json", '\ufeff{"n_samples": 9}\r\n')
    spec(dataset)
    assert dataset.build().warnings == ["shards/train/dataset_info.json: says n_samples is 9, but the shards hold 4"]


def test_dataset_info_that_is_no_input_is_pointed_out(dataset):
    dataset.write("shards/val/dataset_info.json", '{"fps": 24}')
    spec(dataset, 'info_fields = "fps"', inputs="shards/**/*.tar")
    assert dataset.build().warnings == ["the dataset_info.json of split val is not read"]


def test_bad_side_files_are_named(dataset):
    dataset.write("labels.tsv", "n01\tchair\nn01\ttable\n")
    spec(dataset, LABELLED + 'labels = "labels.tsv"')
    assert error(dataset).startswith("labels.tsv: gives n01 two names")


def test_a_label_may_spell_its_id_in_another_case(dataset):
    dataset.write("shards/train/2.tar", labelled_shard("a/1", "A/1", prefix="c"))
    dataset.write("labels.tsv", "N01\tchair\na\tsmall a\n")
    spec(dataset, LABELLED + 'labels = "labels.tsv"')
    dataset.build()
    named = stats(dataset)["splits"]["train"]["samples_per_category"]
    assert {id_: each["name"] for id_, each in named.items()} == {"A": "?", "a": "small a", "n01": "chair", "n02": "?"}
    dataset.write("labels.tsv", "n91\tchair\n")
    assert "names none of the categories" in dataset.build().warnings[0]
    dataset.write("shards/val/dataset_info.json", "{")
    spec(dataset, 'info_fields = "fps"')
    assert error(dataset).startswith("shards/val/dataset_info.json: is not valid JSON")


@pytest.mark.parametrize(
    "option",
    [
        "disjoint = true",
        'labels = "x.tsv"',
        'unit = "shards"',
        'category_member = "cls"\ncategory = "c"',
        'object_scope = "global"',
        'allow_shared = "x.txt"',
        "expect = { a = { sample = 1 } }",
        'info_fields = "bytes"',
    ],
)
def test_options_that_cannot_work_are_refused_before_the_build(dataset, option):
    spec(dataset, option)
    assert f"steps.stats.{option.split()[0]}" in error(dataset, exit=2)


def per_category(project, split="all"):
    return {name: each["n_samples"] for name, each in stats(project)["splits"][split]["samples_per_category"].items()}


def test_a_text_member_gives_the_categories_and_numbers_sort_as_numbers(project):
    texts = [b"10\n", b"\xef\xbb\xbf9\r\n", b"2, 3", b"[3, 2, 2]", b"big cat, wild\nlion"]
    members = [pair for at, text in enumerate(texts) for pair in ((f"{at}.CLS", text), (f"{at}.json", {"id": at}))]
    project.write("shards/0.tgz", COMPRESS["gzip"](make_tar(members)))
    spec(project, 'category_member = "cls"\nobject = "id"')
    table = [line.split()[:2] for line in notes(project.build("--strict"), "stats").splitlines()[1:6]]
    assert table == [["category", "samples"], ["2", "2"], ["3", "2"], ["9", "1"], ["10", "1"]]
    assert per_category(project) == {"2": 2, "3": 2, "9": 1, "10": 1, "big cat, wild": 1, "lion": 1}
    assert stats(project)["objects"]["3"] == ["2", "3"]
    spec(project, 'category_member = "label"')
    assert "no sample has a label member" in error(project)


def test_a_list_in_a_field_counts_under_each_value(project):
    project.write("shards/0.tar", make_tar([(f"{at}.json", {"c": c}) for at, c in enumerate([["x", 1.0], [], "x"])]))
    spec(project, 'category = "c"')
    project.build("--strict")
    assert (per_category(project), counts(project)) == ({"x": 2, "1": 1}, {"all": 3})


@pytest.mark.parametrize("before_each", [b"", b"\x50\x2a\x4d\x18\4\0\0\0size"], ids=["zstd", "pzstd"])
def test_a_shard_of_several_zstd_frames_warns(project, before_each):
    data = labelled_shard("n01/a", "n01/b")
    frames = [before_each + COMPRESS["zstd"](part) for part in (data[:2048], data[2048:])]
    project.write("shards/0.tar.zst", b"".join(frames))
    project.spec('[steps.stats]\nuses = "webdataset-stats"\ninputs = "shards"\noutput = "stats.json"')
    (warning,) = project.build().warnings
    assert warning.startswith("shards/0.tar.zst: is several zstd frames, and on Python 3.14 the loader stops")
    assert json.loads(project.read("stats.json"))["splits"]["all"]["n_samples"] == 2


def test_required_members(project):
    project.write("shards/0.tar", make_tar([(name, b"x") for name in ("a.JPG", "a.txt", "b.png", "b.txt", "c.txt")]))
    spec(project, 'require = ["jpg;png", ".txt"]')
    assert error(project) == "shards/0.tar: has no jpg or png member, which is required, in sample c"


@pytest.mark.parametrize(
    ("name", "content", "finding"),
    [
        ("a.txt", b"", "empty-member"),
        ("a.meta.json", b"{'a': 1}", "invalid-json"),
        ("a.jpg", JPEG[:-9], "cut-image"),
        ("a.png", PNG[:-1], "cut-image"),
        ("a.webp", WEBP[:-1], "cut-image"),
        ("a.JPEG", b"<html>Not Found</html>", "not-an-image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_member_that_cannot_be_decoded_fails_unless_ignored(project, name, content, finding):
    sound = [("b.jpg", JPEG + b"trailer"), ("b.png", JPEG), ("b.webp", WEBP), ("b.json", b"[]"), ("c.png", PNG)]
    project.write("shards/0.tar", make_tar([(name, content), *sound]))
    spec(project, "check_members = true")
    (message,) = project.build(exit=1).errors
    assert message.startswith(f"shards/0.tar: member {name} at offset 0")
    assert message.endswith(f"[{finding}]")
    spec(project, f'check_members = true\nignore = ["{finding}"]')
    project.build("--strict")


def test_a_large_image_is_hashed_and_checked_in_one_pass(project):
    image = PNG[:-12] + bytes(18 << 20) + PNG[-12:]
    for split, content in {"train": image, "val": image[:-1]}.items():
        project.write(f"shards/{split}/0.tar.zst", COMPRESS["zstd"](make_tar([("a.png", content)])))
    spec(project, 'check_members = true\ndisjoint_content = "png"')
    (message,) = project.build(exit=1).errors
    assert message.startswith("shards/val/0.tar.zst: member a.png")


def test_a_shard_cut_inside_its_first_sample_fails(dataset):
    dataset.write("shards/test/0.tar", make_tar([("0.jpg", b"x")]))
    dataset.write("shards/test/1.tar", make_tar([("1.jpg", b"x")])[:1024])
    dataset.write("shards/train/2.tar", labelled_shard("n01/a")[:1024])
    spec(dataset)
    (message,) = dataset.build(exit=1).errors
    assert message.startswith("shards/train/2.tar: is truncated")
    assert "lacks the meta.json" in message


@pytest.mark.parametrize(
    ("scope", "exit", "message"),
    [
        ("", 0, "under different categories, 1 id: b [shared-id]"),
        ('object_scope = "global"', 1, "share 1 object: b"),
        ('object_scope = "category"', 0, None),
        ('ignore = ["shared-id"]', 0, None),
        ("list_objects = false", 0, "under different categories, 1 id [shared-id]"),
    ],
)
def test_one_id_under_two_categories(dataset, scope, exit, message):
    dataset.write("shards/val/1.tar", labelled_shard("n02/b"))
    spec(dataset, f"{LABELLED}disjoint = true\n{scope}")
    run = dataset.build(exit=exit)
    assert [text.endswith(message) for text in run.errors + run.warnings] == ([True] if message else [])


def test_a_global_id_needs_no_category(dataset):
    dataset.write("shards/test/0.tar", make_tar([("0.meta.json", {"obj_id": "z"})]))
    spec(dataset, f'{LABELLED}disjoint = true\nobject_scope = "global"')
    assert error(dataset) == "splits test and val are not disjoint: they share 1 object: z"


def test_private_ids_reach_neither_the_output_nor_the_lock(project):
    for split in ("train", "val"):
        project.write(f"shards/{split}/0.tar", labelled_shard("n01/patient7"))
    spec(project, f"{LABELLED}list_objects = false")
    assert len(project.build().warnings) == 1
    assert b"patient7" not in project.read("stats.json") + project.read("release.lock")
    assert stats(project)["n_objects_total"] == 1


def test_what_is_known_to_be_shared_passes(dataset):
    dataset.write("shards/val/1.tar", labelled_shard("n01/b", "n02/a", prefix="t"))
    digest = hashlib.sha256(b"picture t0 of n01/b").hexdigest()
    spec(dataset, f'{LABELLED}disjoint = true\ndisjoint_content = "jpg"\nallow_shared = "known.txt"')
    dataset.write("known.txt", "b\n")
    objects, contents = sorted(dataset.build(exit=1).errors)
    assert objects.endswith("1 object: n02/a")
    assert digest[:32] in contents
    dataset.write("known.txt", f"\ufeff# agreed\r\nb  # twins\r\n\r\nn02/a\r\n{digest.upper()}  t0.jpg\r\n")
    dataset.build("--strict")
    assert stats(dataset)["object_overlap_between_splits"] == {"train|val": 2}


def test_a_split_without_the_compared_members_fails(dataset):
    dataset.write("shards/test/0.tar", make_tar([("0.jpeg", b"picture t0 of n01/b")]))
    spec(dataset, 'disjoint_content = "jpg"')
    assert error(dataset) == "split test has no jpg member, so disjoint_content cannot be checked"


@pytest.mark.parametrize("layout", ["{}/{}/0.tar", "{}/{}-0.tar"])
def test_splits_below_the_top_folders_must_be_named(project, layout):
    for language in ("de", "en"):
        for split in ("train", "test"):
            project.write("shards/" + layout.format(language, split), labelled_shard("n01/a"))
    spec(project)
    (failure,) = project.build(exit=1).json["steps"]["stats"]["errors"]
    spec(project, failure["hint"].partition(": ")[2])
    project.build()
    assert counts(project) == {"train": 2, "test": 2}


def test_a_text_or_a_class_that_the_loaders_cannot_decode_warns(project):
    project.write("shards/0.tar", make_tar([("a.txt", "é".encode("latin-1")), ("a.cls", b"cat")]))
    spec(project, "check_members = true")
    assert [warning.endswith("[undecodable]") for warning in project.build().warnings] == [True, True]
    spec(project, 'check_members = true\ncategory_member = "cls"')
    assert len(project.build().warnings) == 1


def test_a_fix_to_a_card_among_the_inputs_needs_no_shard(dataset):
    dataset.write("shards/README.md", "# Chairs")
    spec(dataset, 'category = "synset_id"\ncheck_members = true\nignore = "not-an-image"')
    dataset.build()
    before = stats(dataset)
    for shard in dataset.root.glob("shards/*/*.tar"):
        shard.unlink()
    dataset.write("shards/README.md", "# Chairs and lamps")
    assert dataset.build("--allow-missing").ran == ["stats"]
    assert stats(dataset) == before
