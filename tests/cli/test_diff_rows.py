import random

import pytest

from support.edited_rows import SHARDS, shard_name, write_two_releases
from support.reported import TOKEN
from support.seed import SEED
from support.tables import json_lines, parquet, tar

pytestmark = pytest.mark.usefixtures("one_job")


def rows(project, *arguments):
    return project.run("diff", "--json", "--rows", *arguments).json["rows"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kind", "key"), [("parquet", ["--key", "id"]), ("tar", []), ("tar", ["--key", "id"])])
def test_it_names_exactly_the_edited_rows(project, kind, key, seed):
    expected, _ = write_two_releases(project, random.Random(SEED + seed), kind)
    found = rows(project, "old", "new", *key)
    counts = {"unchanged": 76, "uncounted_files": 0} if kind == "parquet" else {"unchanged": 36, "uncounted_files": 2}
    assert found["train"] == expected | counts
    assert [found["test"][change] for change in expected] == [[], [], []]


def test_without_a_key_an_edited_row_is_removed_and_added(project):
    write_two_releases(project, random.Random(SEED), "parquet")
    train = rows(project, "old", "new")["train"]
    assert [len(train[change]) for change in ("added", "removed", "changed")] == [4, 4, 0]


def test_equal_shards_are_not_read_and_statistics_count_their_rows(project):
    expected, edited = write_two_releases(project, random.Random(SEED), "tar")
    for side in ("old", "new"):
        project.spec(f"""
            [steps.stats]
            uses = "webdataset-stats"
            inputs = "{side}/data"
            splits = {{ train = "train-*", test = "test-*" }}
            output = "{side}/stats.json"
            [steps.sums]
            uses = "sha256sums"
            inputs = ["{side}/data", "@stats"]
            output = "{side}/SHA256SUMS"
        """)
        project.build()
        for name in {shard_name(number, "tar") for number in range(SHARDS)}.difference(edited):
            project.write(f"{side}/{name}", bytes(len(project.read(f"{side}/{name}"))))
    assert rows(project, "old", "new")["train"] == expected | {"unchanged": 76, "uncounted_files": 0}

    project.write(f"old/{edited[0]}", b"other bytes")
    assert f"{edited[0]}: is not on this machine as old has it" in project.run("diff", "--rows", "old", exit=1).stderr


def test_two_files_of_different_formats_and_a_repeated_key(project):
    project.write("a.jsonl", json_lines([{"id": 1, "text": "a"}, {"id": 1, "text": "a"}, {"id": 2, "text": "b"}]))
    project.write("b.parquet", parquet({"text": ["a", "c"], "id": [1, 2]}))
    expected = {"added": [], "removed": ["1"], "changed": ["2"], "unchanged": 1, "uncounted_files": 0}
    assert rows(project, "a.jsonl", "b.parquet", "--key", "id") == {"train": expected}
    lines = project.run("diff", "a.jsonl", "b.parquet", "--key", "id").stdout.splitlines()
    assert lines[-3:] == ["train: 1 removed, 1 changed, 1 row unchanged", "  removed  1", "  changed  2"]


def test_mistakes_are_named(project):
    write_two_releases(project, random.Random(SEED), "parquet")
    assert "has no column ID\n  did you mean id?" in project.run("diff", "old", "new", "--key", "ID", exit=1).stderr
    project.write("a/notes.txt", "")
    assert "has a table or a tar shard" in project.run("diff", "a", "a", "--rows", exit=1).stderr


def edits(project, *arguments):
    found = rows(project, "old", "new", *arguments).items()
    return {
        name: kinds for name, split in found if (kinds := {k: v for k, v in split.items() if v and type(v) is list})
    }


def write_ids(project, name, *ids):
    project.write(name, json_lines({"id": id_, "text": "a"} for id_ in ids))


def test_a_split_is_still_itself_when_a_card_gives_it_another_name(project):
    write_ids(project, "old/en/val.jsonl", 1, 2)
    write_ids(project, "new/en/val.jsonl", 1)
    write_ids(project, "new/de/val.jsonl", 7)
    entry = "- {{config_name: {}, data_files: [{{split: val, path: {}/*}}]}}\n"
    project.write("new/README.md", f"---\nconfigs:\n{entry.format('default', 'en')}{entry.format('de', 'de')}---\n")
    assert edits(project, "--key", "id") == {"default/val": {"removed": ["2"]}, "de/val": {"added": ["7"]}}


def test_a_split_in_json_beside_one_in_json_lines(project):
    for side, text in (("old", '[{"id": 1}, {"id": 2}]'), ("new", '[{"id": 1}]')):
        project.write(f"{side}/train.json", text)
        project.write(f"{side}/eval_results.json", f'{{"size": {len(text)}}}')
        write_ids(project, f"{side}/val.jsonl", 3)
    assert edits(project, "--key", "id") == {"train": {"removed": ["2"]}}


@pytest.mark.parametrize("kind", ["jsonl", "tar"])
def test_a_nested_key_that_one_row_lacks(project, kind):
    for side in ("old", "new"):
        table = [{"meta": {"id": 5}, "text": side}, {"text": "no key"}]
        members = {f"{number}.json": json_lines([row]) for number, row in enumerate(table)}
        project.write(f"{side}/train.{kind}", tar(members) if kind == "tar" else json_lines(table))
    assert edits(project, "--key", "meta.id") == {"train": {"changed": ["5"]}}
    assert "has no column meta" in project.run("diff", "old", "new", "--key", "meta", exit=1).stderr


def test_a_table_beside_the_splits_needs_no_key_and_a_secret_key_is_masked(project):
    write_ids(project, "old/train.jsonl", "a", TOKEN)
    write_ids(project, "new/train.jsonl", "a")
    project.write("new/takedowns.csv", "why\nleak\n")
    found = edits(project, "--key", "id")
    assert found["train"] == {"removed": ["[secret]"]}
    assert len(found["other"]["added"]) == 1
