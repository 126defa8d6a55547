import random

import pytest

from support.edited_rows import SHARDS, shard_name, write_two_releases
from support.seed import SEED
from support.tables import json_lines, parquet

pytestmark = pytest.mark.usefixtures("one_job")


def rows(project, *arguments):
    return project.run("diff", "--json", "--rows", *arguments).json["rows"]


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
