import gzip
import json
import os
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from releasebuild.data.rows.digests import row_keys
from releasebuild.data.shards.rows import sources, spill, writing
from releasebuild.testing import Project
from support.rows import jsonl, pack_spec, packed_rows, packed_schema, shard_bytes, shard_rows
from support.seed import SEED
from support.shards import error, notes

pytestmark = pytest.mark.usefixtures("one_job")

QUESTION = "Natalia sold clips to 48 of her friends in April and then half as many in May"


@pytest.fixture
def tiny_batches(monkeypatch):
    """A few rows then take every path that gigabytes take."""
    monkeypatch.setattr(sources, "_BLOCK_SIZE", 300)
    monkeypatch.setattr(writing, "_ROW_GROUP_SIZE", 100)
    monkeypatch.setattr(spill, "_MOST_RANGES", 4)


def numbered(numbers):
    return [{"id": number, "user": f"u{number % 23}", "text": f"text {number}"} for number in numbers]


def ids(project):
    return [row["id"] for row in packed_rows(project)]


def splits(project):
    return {row["id"]: name.partition("-")[0] for name, rows in shard_rows(project).items() for row in rows}


def write_parquet(project, name, rows, features=None):
    table = pa.Table.from_pylist(rows)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(table.replace_schema_metadata(metadata), project.write(name, b""))


def test_three_formats_become_one_table(project):
    project.write("raw/a.jsonl.gz", gzip.compress(b'{"id": 1, "text": "a", "spare": 0}\n{"id": 2, "body": "b"}\n'))
    project.write("raw/b.CSV", '\ufeffID,Body\r\n3,"c, d"\r\n\r\n4,NA\r\n')
    write_parquet(project, "raw/c.parquet", [{"text": "e", "id": 5}])
    project.write("raw/README.md", "# Raw")
    pack_spec(project, 'columns = { id = "id", text = ["text", "body"] }')
    assert "left out: raw/README.md" in notes(project.build("--strict"), "pack")
    assert project.files("dist") == ["data/train-00000-of-00001.parquet"]
    assert packed_rows(project) == [{"id": n, "text": text} for n, text in enumerate(["a", "b", "c, d", "NA", "e"], 1)]
    column = pq.read_metadata(project.root / "dist/data/train-00000-of-00001.parquet").row_group(0).column(1)
    assert column.has_offset_index


@pytest.mark.slow
@pytest.mark.parametrize(
    ("usual", "last", "expected"),
    [
        (None, "x", [None, "x"]),
        (1, 0.5, [1.0, 0.5]),
        (7, "007", ["7", "007"]),
        (1.0, "x", ["1.0", "x"]),
        (True, 2, ["true", "2"]),
        (1, 2**70, ["1", str(2**70)]),
        ("2020-01-01", "2020-01-02T03:04:05", ["2020-01-01", "2020-01-02T03:04:05"]),
        ([], [1], [[], [1]]),
        ({}, {}, ["{}", "{}"]),
        ({"b": 1}, {"a": "x", "b": 0.5}, [{"a": None, "b": 1.0}, {"a": "x", "b": 0.5}]),
        (
            [{"b": [1]}],
            [{"a": 1}, {"b": "x"}],
            [[{"a": None, "b": "[1]"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]],
        ),
        ({"a": "é"}, "x", ['{"a": "é"}', "x"]),
    ],
)
def test_all_rows_decide_the_types(project, tiny_batches, usual, last, expected):
    project.write("raw/a.jsonl", jsonl({"id": n, "value": usual if n < 40 else last} for n in range(41)))
    pack_spec(project)
    project.build("--strict")
    values = [row["value"] for row in packed_rows(project)]
    assert json.dumps(values, sort_keys=True) == json.dumps([expected[0]] * 40 + expected[1:])


def test_a_cell_is_a_number_only_if_all_cells_are_plainly_numbers(project):
    project.write("raw/a.csv", f"id,zip,score,ok,phone,long\n1,7,1,true,49,{10**17 + 1}\n2,8,,False,,1\n")
    project.write("raw/b.tsv", "id\tzip\tscore\tok\tphone\tlong\n3\t007\t-2.5e-1\tTRUE\t+49\t0.5\n")
    pack_spec(project)
    assert "zip is text, not numbers, because of cells such as '007'" in notes(project.build("--strict"), "pack")
    assert list(map(str, packed_schema(project).types)) == ["int64", "string", "double", "bool", "string", "string"]
    assert list(packed_rows(project)[2].values()) == [3, "007", -0.25, True, "+49", "0.5"]


@pytest.mark.parametrize("mark", ",;\t")
def test_a_table_as_a_spreadsheet_saves_it(project, mark):
    project.write("raw/a.csv", "\ufeffid,text,note,\r\n1,a,,\r\n,,,\r\n2,b,,\r\n".replace(",", mark))
    pack_spec(project)
    project.build("--strict")
    assert packed_rows(project) == [{"id": 1, "text": "a", "note": None}, {"id": 2, "text": "b", "note": None}]


def test_rows_are_dropped_with_their_reasons(project):
    texts = ["a", "b", "a", None, None, f"Solve:  {QUESTION.upper()}.", "c", "c"]
    project.write("raw/a.jsonl", jsonl({"id": n, "turns": text and [{"text": text}]} for n, text in enumerate(texts)))
    project.write("raw/questions.jsonl", jsonl([{"question": QUESTION}]))
    project.write("remove.txt", "6\n99\n")
    pack_spec(project, 'key = "id"\nunique = "turns"\nbenchmarks = ["raw/questions.jsonl"]\nremove = "remove.txt"')
    assert notes(project.build("--strict"), "pack").splitlines()[1:4] == [
        "dropped 2 rows for repeating the turns of an earlier row",
        "removed 1 row; gone already: 99",
        "dropped 1 row for overlapping the benchmarks",
    ]
    assert ids(project) == [0, 1, 3, 4]


@pytest.mark.parametrize("entry", "ac")
def test_a_takedown_takes_the_repeats_of_its_row_whichever_comes_first(project, entry):
    project.write("raw/a.jsonl", jsonl({"id": id_, "text": text} for id_, text in ["ax", "ax", "cx", "by"]))
    project.write("remove.txt", entry)
    pack_spec(project, 'key = "id"\nunique = "text"\nremove = "remove.txt"')
    counts = re.findall(r"(?:dropped|removed|train:) (\d+)", notes(project.build("--strict"), "pack"))
    assert sum(map(int, counts)) == 4
    assert ids(project) == ["b"]


def test_classes_are_those_of_the_rows_that_ship(project):
    project.write(
        "raw/a.jsonl", jsonl({"id": n, "label": label} for n, label in enumerate(["b", "10", "9", None, "x"]))
    )
    project.write("remove.txt", "4")
    pack_spec(project, 'classes = "label"\nkey = "id"\nremove = "remove.txt"')
    project.build("--strict")
    features = json.loads(packed_schema(project).metadata[b"huggingface"])["info"]["features"]
    assert features["label"] == {"names": ["9", "10", "b"], "_type": "ClassLabel"}
    assert [row["label"] for row in packed_rows(project)] == [2, 1, 0, None]


def test_sources_that_number_their_classes_differently_keep_their_names(project):
    for name, names, rows in (("a", ["pos", "neg"], {1: 0, 2: -1}), ("b", ["neg", "pos"], {3: 0})):
        features = {"label": {"names": names, "_type": "ClassLabel"}}
        write_parquet(project, f"raw/{name}.parquet", [{"id": n, "label": v} for n, v in rows.items()], features)
    pack_spec(project)
    project.build("--strict")
    assert [row["label"] for row in packed_rows(project)] == [0, -1, 1]
    project.write("raw/c.jsonl", jsonl([{"id": 4, "label": 1}]))
    assert error(project) == "the column label has 1, but a source says its classes are pos, neg"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a b", "train train"),
        ("train-00000-of-00001 my_test", "train test"),
        ("en/train/a en/Dev/test_cases", "train dev"),
        ("eval/train eval/test", "train test"),
    ],
)
def test_names_decide_the_splits_without_fractions(project, names, expected):
    for number, name in enumerate(names.split()):
        project.write(f"raw/{name}.jsonl", jsonl(numbered([number])))
    pack_spec(project)
    project.build("--strict")
    assert splits(project) == dict(enumerate(expected.split()))


def test_a_group_stays_in_one_split_even_if_its_column_is_not_kept(project):
    project.write("raw/a.jsonl", jsonl(numbered(range(200))))
    pack_spec(project, 'columns = { id = "id" }\ngroup = "user"\nsplits = { train = 0.5, test = 0.5 }')
    project.build("--strict")
    assert packed_schema(project).names == ["id"]
    assert len({(number % 23, split) for number, split in splits(project).items()}) == 23
    assert set(splits(project).values()) == {"train", "test"}


@pytest.mark.parametrize(("options", "count"), [("shard_size = 1000", 4), ("shards = { train = 3 }", 3)])
def test_the_number_of_shards(project, options, count):
    project.write("raw/a.jsonl", jsonl(numbered(range(100))))
    pack_spec(project, options)
    assert f"train: 100 rows, 2.5 kB, {count} shards" in notes(project.build("--strict"), "pack")
    assert list(shard_rows(project)) == [f"train-{at:05}-of-{count:05}.parquet" for at in range(count)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", "915 72 30846"), ('key = "id"', "12435 769 08"), ('key = "id"\nseed = 1', "8627 5490 31")],
)
def test_the_placement_of_released_datasets_never_changes(project, options, expected):
    project.write("raw/a.jsonl", jsonl(numbered(range(10))))
    pack_spec(project, f"splits = {{ train = 0.7, test = 0.3 }}\nshards = {{ train = 2 }}\n{options}")
    project.build()
    assert " ".join("".join(str(row["id"]) for row in rows) for rows in shard_rows(project).values()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", 'key = "id"\ngroup = "user"'], ids=["by digest", "by key"])
def test_each_change_rewrites_one_shard_and_gives_the_bytes_of_a_build_from_scratch(
    project, tiny_batches, monkeypatch, tmp_path, options
):
    rng, present, removed = random.Random(SEED), list(range(150)), []

    def build(where, rows, *flags):
        where.write("raw/a.jsonl", jsonl(numbered(rows)))
        where.write("remove.txt", "\n".join(removed))
        pack_spec(where, f'splits = {{ train = 0.6, test = 0.4 }}\nshards = 3\nremove = "remove.txt"\n{options}')
        where.build("--strict", *flags)
        return shard_bytes(where)

    before = build(project, present)
    for step, change in enumerate(rng.sample(["add", "delete", "take down"] * 2, 6)):
        shipped, placed = ids(project), splits(project)
        if change == "add":
            present.insert(rng.randrange(len(present)), 1000 + step)
        elif change == "delete":
            present.remove(rng.choice(shipped))
        else:
            removed += row_keys(pa.Table.from_pylist(numbered([rng.choice(shipped)])), "id" if options else None)
        after = build(project, present)
        assert sum(before[name] != after[name] for name in after) == 1
        assert len(ids(project)) == len(present) - len(removed)
        assert all(placed.get(number, split) == split for number, split in splits(project).items())
        before = after
    monkeypatch.setattr(sources, "_BLOCK_SIZE", 1 << 20)
    assert build(Project(tmp_path / "scratch"), rng.sample(present, len(present)), "-j", "2") == before


ROWS = [{"id": key, "user": user} for key, user in [("007", "Ann"), ("doc/a b", "bob"), ("x", "bob"), ("X", "cy")]]


@pytest.mark.parametrize(
    ("entries", "left"),
    [
        ("\ufeff# asked in May\r\n\r\n DOC/A B , by mail\r\n", ["007", "X", "x"]),
        ("x  # raw/a.jsonl, row 3: a copy of 007", ["007", "X", "doc/a b"]),
        ('["007", "other/a b"]', ["X", "doc/a b", "x"]),
        ("group:bob\ngroup:ann", ["X"]),
        (row_keys(pa.Table.from_pylist(ROWS))[0].upper()[:16], ["X", "doc/a b", "x"]),
    ],
)
def test_a_takedown_names_a_key_a_group_or_a_digest(project, entries, left):
    project.write("raw/a.jsonl", jsonl(ROWS))
    project.write("remove.txt", entries)
    pack_spec(project, 'key = "id"\ngroup = "user"\nsplits = { train = 1 }\nremove = "remove.txt"')
    project.build("--strict")
    assert ids(project) == left


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "exact"),
    [
        ("7", "007"),
        ("7.0", "007"),
        ("train/007", "007"),
        ("a b", "doc/a b"),
        ("doc%2Fa%20b", "doc/a b"),
        ("https://example.org/doc/a+b?x=1", "doc/a b"),
        ("ann", "group:Ann"),
        ("2024-05-01, 007", "007"),
        ("doc/", "doc/a b"),
        ("00*", "007"),
        ("007.json", "007"),
        ("id=007", "007"),
        ("- 007", "007"),
        ('{"why": "asked", "id": "007"}', "007"),
    ],
)
def test_a_takedown_that_almost_fits_fails(project, entry, exact):
    project.write("raw/a.jsonl", jsonl(ROWS))
    project.write("remove.txt", f"x\n{entry}")
    pack_spec(project, 'key = "id"\ngroup = "user"\nsplits = { train = 1 }\nremove = "remove.txt"')
    run = project.build(exit=1)
    assert f"not remove {exact}" in run.errors[0]
    assert "gone already" not in run.stderr
    assert project.files("dist") == []


@pytest.mark.parametrize(
    ("options", "entry", "cause"),
    [
        ('key = "id"', "http://www.example.org/a%20b", "does not remove https://example.org/a%20b"),
        ('key = "id"', "https://example.org/a b", "does not remove https://example.org/a%20b"),
        ('key = "id"', "1.23457E+18", "is a number that a spreadsheet has rounded"),
        ("", "1234567890", "is not a digest, and the step has no option key"),
    ],
)
def test_a_takedown_that_cannot_fit_is_not_gone_already(project, options, entry, cause):
    project.write("raw/a.csv", "id,user\nhttps://example.org/a%20b,ann\n1234567890,ann\nx,bob\n")
    project.write("remove.txt", f"group:bob\n{entry}")
    pack_spec(project, f'group = "user"\nsplits = {{ train = 1 }}\nremove = "remove.txt"\n{options}')
    assert cause in error(project)


def test_ids_that_look_like_fractions_stay_text(project):
    project.write("raw/a.csv", "id,user\n2101.00010,a\n2101.12340,a\n2101.1234,a\n2101.5,7.0\n")
    project.write("remove.txt", "2101.12340\ngroup:7.0")
    pack_spec(project, 'key = "id"\ngroup = "user"\nremove = "remove.txt"')
    project.build("--strict")
    assert ids(project) == ["2101.00010", "2101.1234"]


def test_a_space_after_a_column_name_is_a_warning_unless_columns_names_it(project):
    project.write("raw/a.csv", "id ,text\n1,a\n")
    pack_spec(project)
    assert "ends with a space: 'id '" in project.build("--strict", exit=1).errors[0]
    pack_spec(project, 'columns = { id = "id" }')
    project.build("--strict")
    assert packed_rows(project) == [{"id": 1}]


def test_a_split_that_loses_all_rows_is_a_warning(project):
    for name in ("train", "validation"):
        project.write(f"raw/{name}.jsonl", jsonl(numbered(range(3))))
    pack_spec(project, 'unique = "text"')
    assert "all rows of split validation were dropped" in project.build("--strict", exit=1).errors[0]


@pytest.mark.slow
def test_the_temporary_files_hold_each_row_about_once(project, tiny_batches, monkeypatch):
    spills, totals, write = set(), [], spill.Spill.write

    def measured(self, rows):
        piece = write(self, rows)
        spills.add(self)
        totals.append(sum(os.fstat(each._file.fileno()).st_size for each in spills))
        return piece

    monkeypatch.setattr(spill.Spill, "write", measured)
    monkeypatch.setattr(writing, "_ROW_GROUP_SIZE", 400_000)
    project.write("raw/a.jsonl", jsonl({"id": n, "text": "x" * 10_000} for n in range(100)))
    pack_spec(project)
    project.build("--strict")
    assert 1_000_000 < max(totals) < 1_100_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "options", "problem"),
    [
        ({"b.jsonl": '{"id": 9}\n{"id": '}, "", "raw/b.jsonl: is not valid JSON"),
        ({"b.csv": "id,text\n1,a,b\n"}, "", "raw/b.csv: has 3 cells on line 2"),
        ({"b.parquet": "PAR1"}, "", "raw/b.parquet: cannot be read as Parquet"),
        ({}, 'unique = "txt"', "no source has a column txt"),
        ({"b.jsonl": '{"id": 9}\n{"id": " "}'}, 'key = "id"', "raw/b.jsonl: row 2 has no id"),
        ({"b.jsonl": '{"tags": []}'}, 'classes = "tags"', "classes names the column tags, which holds lists"),
        (
            {"b.jsonl": '{"id": 0.5}', "c.jsonl": f'{{"id": {2**60 + 1}}}'},
            "",
            "raw/c.jsonl: its column id does not fit",
        ),
        ({"extra.jsonl": '{"id": 9}'}, "", "raw/extra.jsonl: is in no split"),
        ({"test.jsonl": '{"user": "U1"}'}, 'group = "user"', "row 2 has the same user as row 1 of raw/test.jsonl"),
        ({}, "shards = { val = 2 }", "shards names the split val, but the splits are train"),
        ({"train.jsonl": "\n"}, "", "no row in the sources"),
    ],
)
def test_mistakes_are_named_and_the_release_stays(project, files, options, problem):
    project.write("raw/train.jsonl", jsonl(numbered(range(3))))
    pack_spec(project)
    project.build()
    before = shard_bytes(project)
    for name, content in files.items():
        project.write(f"raw/{name}", content)
    pack_spec(project, options + ("" if "split" in problem or "same" in problem else "\nsplits = { train = 1 }"))
    assert problem in error(project)
    assert shard_bytes(project) == before
