"""The one reader of rows, their digests, and their overlap with benchmarks."""

import gzip
import hashlib
import io
import json
import random

import pyarrow as pa
import pytest

import releasebuild as rb
from releasebuild.data.rows.arrays import python_rows, texts_in
from releasebuild.data.rows.benchmarks import Benchmarks
from releasebuild.data.rows.digests import KEY_COLUMN, hex_digests, row_digests, row_keys
from releasebuild.data.rows.reader import read_batches
from releasebuild.formats.errors import FormatError
from support.seed import SEED
from support.tables import json_lines, parquet

ROWS = [{"code": "007", "day": "2024-01-31"}, {"code": "NA", "day": None}]
CSV = "code,day\n007,2024-01-31\nNA,\n"


def batches(name, data, **options):
    return list(read_batches(io.BytesIO(data), name, **options))


def rows_of(name, data):
    return [row for batch in batches(name, data) for row in batch.to_pylist()]


def digests(rows):
    return hex_digests(
        row_digests(pa.table(rows) if isinstance(rows, dict) else pa.Table.from_struct_array(pa.array(rows)))
    )


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.parquet", parquet(pa.Table.from_pylist(ROWS))),
        ("a.jsonl", json_lines(ROWS)),
        ("a.JSONL.gz", gzip.compress(b"\xef\xbb\xbf\n" + json_lines(ROWS).replace(b"\n", b"\r\n\r\n"))),
        ("a.jsonl", json_lines(ROWS).replace(b"null", b"NaN")),
        ("a.json", json.dumps(ROWS, indent=1).encode()),
        ("a.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.tsv", CSV.replace(",", "\t").encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_format_gives_the_same_rows(name, data):
    assert rows_of(name, data) == ROWS


@pytest.mark.parametrize("start", [0, 150])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, "a"], ["1", "a"]),
        ([2**63 + 1, 1], [str(2**63 + 1), "1"]),
        ([10**30, 1], [str(10**30), "1"]),
        ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        ([1e300, 1], [1e300, 1.0]),
        ([[{"x": "2024-01-31"}], []], [[{"x": "2024-01-31"}], []]),
        ([{"é": 1}, "a"], ['{"é": 1}', "a"]),
    ],
)
def test_no_json_value_is_changed(values, expected, start):
    rows = rows_of("a.jsonl", json_lines({"a": value} for value in [None] * start + values))
    assert [row["a"] for row in rows[start:]] == expected


def test_objects_with_their_own_keys_are_held_as_text():
    rows = rows_of("a.jsonl", json_lines({"scores": {f"k{number}": 1}} for number in range(3000)))
    assert rows[7] == {"scores": '{"k7": 1}'}


@pytest.mark.parametrize(("data", "cause"), [(b"a;b\n1;2\n", "one column"), (b"a,b\n1\n", "fewer cells")])
def test_a_doubtful_csv_file_raises_unless_the_caller_takes_notes(data, cause):
    with pytest.raises(FormatError, match=cause):
        batches("a.csv", data)
    notes = []
    assert len(batches("a.csv", data, note=notes.append)[0]) == len(notes) == 1


@pytest.mark.parametrize("store_schema", [True, False])
def test_a_batch_of_parquet_follows_the_decoded_size(store_schema):
    texts = pa.DictionaryArray.from_arrays([number % 2 for number in range(500)], ["a" * 100_000, "b" * 100_000])
    found = batches("a.parquet", parquet({"text": texts}, store_schema=store_schema))
    assert sum(map(len, found)) == 500
    assert max(batch.nbytes for batch in found) < 16 * 1024**2


def test_texts_at_any_depth_have_their_rows():
    rows = [{"m": [{"c": "a"}, None, {"c": "b"}], "n": 1}, {"m": None}, {"m": [{"c": None}, {"c": "c"}]}]
    [(path, texts, numbers)] = texts_in(pa.Table.from_pylist(rows))
    assert (path, texts, numbers.tolist()) == ("m[].c", ["a", "b", "c"], [0, 0, 2])


def test_a_digest_is_the_one_that_users_have_in_their_lists():
    encoded = b"a\xf9\xfa\xf8x\xfb1\xfc\xfc\xfa\xfc" + b"b\xfbtext\xfc"
    assert digests([{"b": "text", "a": [{"x": 1}, None]}]) == [hashlib.sha256(encoded).hexdigest()[:32]]


def test_a_digest_follows_the_values_and_not_their_types():
    classes = {"info": {"features": {"b": {"_type": "ClassLabel", "names": ["dog", "cat"]}}}}
    same = [
        pa.table({"a": [123456789012], "b": ["cat"]}),
        pa.table({"b": pa.array(["cat"]).dictionary_encode(), "a": [123456789012.0], "c": [float("nan")]}),
        pa.table({"a": pa.array(["123456789012"], pa.large_string()), "b": ["cat"], "c": [None]}),
        pa.table({"a": [123456789012], "b": [1]}, metadata={"huggingface": json.dumps(classes)}),
    ]
    assert len({row_digests(table).tobytes() for table in same}) == 1


def test_rows_have_equal_digests_exactly_if_they_are_equal():
    rng = random.Random(SEED)

    def maybe(make):
        return None if rng.random() < 0.2 else make()

    def text():
        return maybe(lambda: rng.choice(["", "a", "b", "ab"]))

    def items(make):
        return maybe(lambda: [make() for _ in range(rng.randrange(3))])

    rows = [{"a": text(), "b": items(lambda: maybe(lambda: {"x": items(text)}))} for _ in range(3000)]
    table = pa.Table.from_pylist(rows)
    found = hex_digests(row_digests(table))
    assert len(set(found)) == len(set(map(repr, rows))) == len(set(zip(found, map(repr, rows), strict=True)))
    assert [hex_digests(row_digests(table.slice(at, 1)))[0] for at in range(60)] == found[:60]
    assert hex_digests(row_digests(table.slice(0, 0))) == []


def test_every_arrow_type_has_a_digest_and_a_python_value():
    table = pa.table(
        {
            "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
            "fixed": pa.array([[0.5, 1], None], pa.list_(pa.float32(), 2)),
            "time": pa.array([[1], []], pa.large_list(pa.timestamp("ns"))),
            "bytes": pa.array([b"ab", None], pa.binary(2)),
            "json": pa.array(["{}", None], pa.json_()),
            "half": pa.array([0.5, None]).cast(pa.float16()),
            "money": pa.array([1, None], pa.decimal128(5, 2)),
            "view": pa.array(["a", None], pa.string_view()),
        }
    )
    assert len(set(row_keys(table))) == 2
    assert python_rows(table)[0]["time"] == ["1970-01-01 00:00:00.000000001"]


def test_a_key_is_a_column_or_else_the_digest():
    table = pa.table({"id": [7.0, None], "text": ["a", "b"]})
    assert row_keys(table) == digests({"id": [7, None], "text": ["a", "b"]})
    expected = ["7", row_keys(table)[1]]
    assert row_keys(table, "id") == row_keys(table.replace_schema_metadata({KEY_COLUMN: "id"})) == expected


def benchmarks(tmp_path, name, data):
    (path := tmp_path / name).write_bytes(data)
    return Benchmarks([rb.InputFile(name, name, str(path), len(data), False)])


def test_overlap_is_found_exactly_where_a_plain_search_finds_it(tmp_path, monkeypatch):
    monkeypatch.setattr("releasebuild.data.rows.benchmarks._CHUNK_SIZE", 500)
    rng = random.Random(SEED)
    vocabulary = [f"{start}{number}" for start in ("w", "é", "a-long-word-") for number in range(20)]
    known = [rng.choices(vocabulary, k=rng.randrange(1, 30)) for _ in range(60)]
    runs = {tuple(words[at : at + 13]) for words in known if len(words) >= 8 for at in range(max(1, len(words) - 12))}
    texts = []
    for _ in range(1500):
        words, start = rng.choice(known), rng.choice([0, 0, 1, 3])
        before, after = (rng.choices(vocabulary, k=rng.randrange(3)) for _ in range(2))
        texts.append([*before, *words[start : start + rng.randrange(6, 16)], *after])
    expected = [
        number
        for number, words in enumerate(texts)
        if any(tuple(words[at : at + size]) in runs for size in range(8, 14) for at in range(len(words)))
    ]
    spelled = [rng.choice([" ", ",  ", "\n", "\u00a0"]).join(words).upper() for words in texts]
    found = benchmarks(tmp_path, "a.txt", "\n".join(map(" ".join, known)).encode()).find(spelled)
    assert list(found) == expected
    assert 100 < len(expected) < 1400


QUESTION = "How many eggs does Janet\u2019s duck lay in a day?"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", json_lines([{"turns": [{"q": QUESTION}]}])),
        ("a.json", json.dumps({"data": [{"q": QUESTION}]}, indent=1).encode()),
        ("a.csv", f"{QUESTION},4\nshort,5\n".encode()),
        ("a.csv", f"question;answer\nFirst, think. {QUESTION} Then, answer. Be brief.;4\n{QUESTION};5\n".encode()),
        ("a.txt", f"\r\n{QUESTION}\r\n".encode("utf-16")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_benchmark_is_every_text_in_its_file(tmp_path, name, data):
    chats = [[{"content": "how many eggs"}], None, [{"content": "Q: how many eggs does janet's duck lay in a day"}]]
    assert benchmarks(tmp_path, name, data).overlaps(pa.table({"messages": chats})).tolist() == [False, False, True]


@pytest.mark.parametrize("kind", [pa.string(), pa.json_(), pa.binary()], ids=str)
def test_overlap_is_found_in_json_text_and_in_bytes(tmp_path, kind):
    cells = [json.dumps([{"content": text}], ensure_ascii=False) for text in ("Hi", QUESTION.replace(" ", "\n"))]
    table = pa.table({"messages": pa.array(cells).cast(kind)})
    assert benchmarks(tmp_path, "a.txt", QUESTION.encode()).overlaps(table).tolist() == [False, True]


def test_a_benchmark_that_nothing_could_overlap_is_refused(tmp_path):
    with pytest.raises(rb.StepError, match="no text of 8 words"):
        benchmarks(tmp_path, "a.txt", b"too short\n")
