import bz2
import gzip
import hashlib
import json
import lzma
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
import zstandard

from releasebuild.checks.catalogue import built_in_rules
from support.fuzz import mutations
from support.tables import CARD, UNLOADABLE, configs, data_file, dataset_info, json_lines, parquet

ROWS = [{"id": 1, "text": "é, ok"}, {"id": 2, "text": None}]
CSV = 'id,text\n1,"é, ok"\n2,\n'
LINES = json_lines(ROWS)
PARQUET = parquet({"id": [1, 2], "text": ["é, ok", None]})
NEW_PYARROW = pytest.mark.skipif(int(pa.__version__.partition(".")[0]) < 27, reason="an older pyarrow reads NaN")


def build(project, files, options="", *, inputs='"set"', exit=0):
    for name, content in files.items():
        project.write(f"set/{name}", content)
    project.spec(f'[steps.stats]\nuses = "table-stats"\ninputs = {inputs}\noutput = "stats.json"\n{options}\n')
    return project.build("-j", "1", exit=exit)


def splits(project):
    return json.loads(project.read("stats.json"))["splits"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet", PARQUET),
        ("a.jsonl", LINES),
        ("a.json", json.dumps(ROWS, indent=2).encode()),
        ("a.json", json.dumps(ROWS).replace("null", "NaN").encode()),
        ("a.json", LINES.replace(b"\n", b"\r\n\r\n").decode().encode("utf-8-sig")),
        ("a.jsonl.gz", gzip.compress(LINES[:9]) + gzip.compress(LINES[9:])),
        ("a.jsonl.zst", zstandard.compress(LINES)),
        ("a.csv", CSV.encode()),
        ("a.csv", CSV.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.csv.xz", lzma.compress(CSV.strip().encode())),
        ("a.tsv.bz2", bz2.compress("id\ttext\n1\té, ok\n2\t\n".encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_format_gives_the_same_statistics(project, name, content):
    assert build(project, {name: content, "LICENSE": "MIT", "sizes.json": "{\n}"}).warnings == []
    columns = {"id": {"type": "int64", "nulls": 0}, "text": {"type": "string", "nulls": 1}}
    assert splits(project) == {"train": {"n_shards": 1, "n_samples": 2, "bytes": len(content), "columns": columns}}


TWO_CONFIGS = CARD.format("configs:\n- {config_name: en, data_dir: en}\n- {config_name: de, data_dir: de}\n")
SHARDED = "data/train_sft-00000-of-00001.csv data/train_gen-00000-of-00001.csv"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "card", "inputs", "options", "shards"),
    [
        ("train/0.csv train/1.csv val/0.csv", None, '"set"', "", {"train": 2, "validation": 1}),
        ("a-train.csv dev.csv test1.csv", None, '"set"', "", {"train": 1, "validation": 1, "test": 1}),
        (SHARDED, None, '"set"', "", {"train_gen": 1, "train_sft": 1}),
        (SHARDED, None, '"set/data/*"', "", {"train_gen": 1, "train_sft": 1}),
        ("test/0.csv", None, '"set/test"', "", {"test": 1}),
        ("a.csv b.csv", None, '"set"', 'splits = { fit = "a.*", held = "b.*" }', {"fit": 1, "held": 1}),
        ("a.csv b.csv c.csv", configs(fit="a.csv", held="b*"), '"set"', "", {"fit": 1, "held": 1}),
        ("en/train.csv de/test.csv", TWO_CONFIGS, '"set"', "", {"en/train": 1, "de/test": 1}),
    ],
)
def test_splits(project, names, card, inputs, options, shards):
    files = {name: data_file(name) for name in names.split()} | ({"README.md": card} if card else {})
    assert build(project, files, options, inputs=inputs).warnings == []
    assert {name: split["n_shards"] for name, split in splits(project).items()} == shards


def test_the_card_says_how_to_read(project):
    card = CARD.format(
        "configs:\n- {config_name: a, data_files: a.csv, sep: ;}\n- {config_name: b, data_files: b.json, field: rows}\n"
    )
    files = {"README.md": card, "a.csv": "id;text\n1;a\n", "b.json": json.dumps({"rows": ROWS}, indent=1)}
    assert build(project, files).warnings == []
    assert [list(split["columns"]) for split in splits(project).values()] == [["id", "text"]] * 2


def test_features_in_the_card_replace_the_guess_from_the_first_rows(project):
    card = dataset_info(features=[{"name": "n", "dtype": "float64"}, {"name": "picture", "dtype": "image"}])
    files = {"README.md": card, "train.csv": "n,picture\n1,a.png\n", "test.csv": "n,picture\n0.5,b.png\n"}
    assert build(project, files).warnings == []
    assert [facts["type"] for facts in splits(project)["train"]["columns"].values()] == ["double", "string"]


def test_a_class_is_a_stated_name_or_its_number(project):
    card = dataset_info(features=[{"name": "pet", "dtype": {"class_label": {"names": {"0": "cat", "1": "dog"}}}}])
    files = {"README.md": card, "0.csv": "pet\ncat\n dog\n1\n", "1.csv": "pet\n-1\n1.0\nNA\n", "2.csv": "pet\n1\n2\n"}
    assert build(project, files, exit=1).errors == [
        "set/2.csv: its column pet is int64, but set/README.md states a feature that it does not fit: "
        "2 is none of its 2 classes [column-type]"
    ]


def test_files_that_number_their_classes_differently_fail(project):
    def with_classes(*names):
        features = {"pet": {"names": names, "_type": "ClassLabel"}}
        return parquet(pa.table({"pet": [0]}, metadata={"huggingface": json.dumps({"info": {"features": features}})}))

    files = {"train.parquet": with_classes("cat", "dog"), "val.parquet": with_classes("cat")}
    assert build(project, files | {"test.parquet": with_classes("dog")}, exit=1).errors == [
        "set/test.parquet: has other class ids in pet than set/train.parquet, so its dog loads as cat [class-names]"
    ]


def test_it_says_when_a_setting_of_the_card_keeps_it_from_comparing(project):
    card = CARD.format("configs:\n- {config_name: default, data_files: a.csv, header: null}\n")
    assert "the card sets header, so columns" in build(project, {"README.md": card, "a.csv": CSV}).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("files", "name"), UNLOADABLE)
def test_what_datasets_cannot_load_is_a_finding_that_ignore_accepts(project, files, name):
    [error] = build(project, files, exit=1).errors
    assert error.endswith(f"[{name}]")
    if files is next(first for first, other in UNLOADABLE if other == name):
        assert build(project, files, f'ignore = "{name}"').ran == ["stats"]


def test_repeated_names_in_a_header_are_numbered_as_by_pandas(project):
    build(project, {"a.csv": "a,a,a.1,,a\n1,2,3,4,5\n"})
    assert list(splits(project)["train"]["columns"]) == ["a", "a.2", "a.1", "Unnamed: 3", "a.3"]


def test_files_that_cannot_be_read_are_reported_together_and_keep_the_earlier_output(project):
    build(project, {"a.jsonl": LINES})
    earlier = project.read("stats.json")
    bad = {
        "b.jsonl": (LINES + b'{"id": 3, "te', "Unterminated string starting at line 3"),
        "c.jsonl.gz": (gzip.compress(LINES)[:-4], "is truncated"),
        "d.jsonl": (LINES + b"[1]\n", "line 3 is not a JSON object"),
        "e.jsonl": (LINES + b'{"text": "\xe9"}\n', "line 3 is not UTF-8"),
        "f.jsonl": (b"<html>Not found", "is an HTML"),
        "g.jsonl": (b"null\n" + LINES, "line 1 is not a JSON object"),
        "h.jsonl": (b'{"id": 1, "id": 2}\n', "twice"),
        "i.jsonl": (LINES + b'{"text": "so good \\ud83d"}\n', "half of a character in the text 'so good \\ud83d'"),
    }
    errors = build(project, {name: content for name, (content, _) in bad.items()}, exit=1).errors
    for error, (name, (_, cause)) in zip(errors, bad.items(), strict=True):
        assert error.startswith(f"set/{name}: ")
        assert cause in error
    assert project.read("stats.json") == earlier


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"a.parquet": PARQUET[:-9]}, "", "a.parquet: cannot be read as Parquet"),
        ({"a.parquet": PARQUET[:4] + bytes(40) + PARQUET[44:]}, "", "a.parquet: cannot be read as Parquet"),
        ({"a.parquet.gz": gzip.compress(PARQUET)}, "", "is compressed with gzip"),
        ({"a.csv": CSV + '3,"cut\nhere'}, "", "ends inside a quoted cell of the row that starts on line 4"),
        ({"a.csv": CSV + "3"}, "", "has 1 cells on line 4, but 2"),
        ({"a.csv": CSV + "3,a,b\n"}, "", "has 3 cells on line 4, but 2"),
        ({"a.csv": CSV.encode("latin-1")}, "", "is not UTF-8 text (line 2)"),
        ({"a.csv": ""}, "", "is empty"),
        ({"a.parquet": parquet({"id": [3]}), "b.parquet": PARQUET}, "", "b.parquet: has the column text, which set/a"),
        (
            {"a.csv": CSV, "test.txt": "", "b.csv": "id,text\nx,y\n"},
            "",
            "b.csv: its column id is string, but set/a.csv",
        ),
        ({"a.jsonl": '{"n": null}', "b.jsonl": '{"n": 1}'}, "", "makes it null"),
        ({"train.csv": CSV, "test.jsonl": LINES}, "", "files of different formats"),
        ({"train.csv": CSV, "test.csv": "id,text\n"}, "", "split test has no rows"),
        ({"a.json": '[{"a": 1}, null]'}, "", "item 2 of its list is not a JSON object"),
        pytest.param(
            {"a.jsonl": '{"a": "NaN"}\n{"a": "x", "b": NaN}'},
            "",
            "has NaN on line 2",
            marks=NEW_PYARROW,
        ),
        pytest.param(
            {"a.jsonl": '{"a": 1, "b": NaN}\n{"a": "x"}'},
            "",
            "has NaN on line 1",
            marks=NEW_PYARROW,
        ),
        ({"a.CSV": CSV}, "", "datasets would take none of these for data: a.CSV"),
        ({"a.txt": "x"}, "", "no table among the inputs"),
        ({"a.csv": CSV, "README.md": configs(train="b*")}, "", "README.md: b*, in its data_files, matches none"),
        ({"a.csv": CSV}, "expect = { train = { samples = 3 } }", "split train has 2 samples, but 3 are expected"),
        ({"a.csv": CSV, "b.csv": "id,text\n2,b\n"}, 'unique = "id"', "repeats 1 value of id, as in set/a.csv: 2"),
        ({"a.csv": CSV}, 'disjoint = "id"', "nothing to compare"),
        ({"a.csv": CSV}, 'unique = "key"', "split train has no value of key"),
        ({"a.csv": CSV}, 'category = "label"', "no row has a value of label"),
        ({"train.csv": CSV, "test.csv": "id,text\n3,\n"}, 'disjoint = "text"', "split test has no value of text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mistake_is_one_error(project, files, options, cause):
    [error] = build(project, files, options, exit=1).errors
    assert cause in error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"a.parquet": PARQUET, "b.parquet": parquet({"id": [3]})}, "missing-column"),
        ({"a.csv": CSV + "3\n"}, "short-row"),
        ({"a.csv": "id;text\n1;a\n"}, "delimiter"),
        ({"train.csv": CSV, "more.csv": CSV}, "no-split"),
        ({"a.csv": CSV, "b.CSV": CSV}, "no-split"),
    ],
)
def test_a_warning_has_a_name_that_ignore_accepts(project, files, name):
    [warning] = build(project, files).warnings
    assert warning.endswith(f"[{name}]")
    assert build(project, files, f'ignore = "{name}"').warnings == []


def test_a_leak_is_found_whatever_the_type_and_can_be_allowed(project):
    files = {
        "train.parquet": parquet(
            {"patient": [7.0, 8.0, None], "image": [{"bytes": data} for data in (b"a", b"b", b"c")]}
        ),
        "test.parquet": parquet({"patient": [7, 9, None], "image": [{"bytes": data} for data in (b"d", b"b", b"e")]}),
    }
    options, digest = 'disjoint = ["patient", "image.bytes"]\n', hashlib.sha256(b"b").hexdigest()
    assert build(project, files, options, exit=1).errors == [
        f"splits train and test are not disjoint: they share 1 value of {key}, as in set/test.parquet: {value}"
        for key, value in (("patient", 7), ("image.bytes", digest))
    ]
    project.write("known.txt", f"7\n{digest}  b.png\n")
    assert build(project, files, options + 'allow_shared = "known.txt"').ran == ["stats"]


def test_a_column_may_be_a_path_into_a_list(project):
    def chat(*texts):
        return json_lines([{"messages": [{"role": "user", "content": text} for text in texts]}, {"messages": []}])

    files = {"train.jsonl": chat("Q1", "A"), "test.jsonl": chat("Q1", "B")}
    assert build(project, files, 'disjoint = ["messages.1.content", "messages.-1.content"]').ran == ["stats"]
    assert build(project, files, 'disjoint = "messages.0.content"', exit=1).errors == [
        "splits train and test are not disjoint: they share 1 value of messages.0.content, as in set/test.jsonl: Q1"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.timestamp("ns"), [1700000000123456789, 1700000000123456788]),
        (pa.timestamp("us", "Mars/Olympus"), [1, 2]),
        (pa.timestamp("ms"), [2**50, 2**51]),
        (pa.date32(), [2**30, 5]),
        (pa.time64("ns"), [1, 2]),
        (pa.duration("ns"), [1, 2]),
    ],
    ids=str,
)
def test_times_that_python_cannot_hold_are_compared(project, kind, values):
    times = pa.array([*values, values[0]], kind)
    inside = pa.StructArray.from_arrays([pa.array([1, 2, 3]), times], ["id", "at"])
    files = {"a.parquet": parquet({"at": times, "meta": inside, "all": pa.ListArray.from_arrays([0, 1, 2, 3], times)})}
    errors = build(project, files, 'unique = ["at", "meta.id", "meta.at", "all"]', exit=1).errors
    assert [error.partition("repeats ")[2].partition(",")[0] for error in errors] == [
        f"1 value of {key}" for key in ("at", "meta.at", "all")
    ]


@pytest.mark.parametrize("start", [0, 200])
def test_rows_that_each_have_their_own_key_are_refused(project, start):
    rows = [{"text": "a"}] * start + [{f"{number}.jpg": "caption"} for number in range(3000)]
    [error] = build(project, {"0.jsonl": json_lines(rows[:9]), "1.jsonl": json_lines(rows)}, exit=1).errors
    assert error == "set/1.jsonl: has more than 1,000 different keys, and each would be a column"


def test_a_csv_column_is_typed_by_10_000_rows_however_long_they_are(project, monkeypatch):
    monkeypatch.setattr("releasebuild.data.rows.csv_rows._BATCH_SIZE", 10)
    build(project, {"a.csv": "n,m,text\n1,1,one\n2,2,two\n3,3,NA\n0.5,x,4\n"})
    assert splits(project)["train"]["columns"] == {
        "n": {"type": "double", "nulls": 0},
        "m": {"type": "string", "nulls": 0},
        "text": {"type": "string", "nulls": 1},
    }


def test_a_file_is_not_blamed_when_memory_runs_out(project, monkeypatch):
    def fail(*arguments, **options):
        raise pa.ArrowMemoryError("realloc of size 1073741824 failed")

    monkeypatch.setattr("pyarrow.parquet.ParquetFile.iter_batches", fail)
    stderr = build(project, {"a.parquet": PARQUET}, exit=1).stderr
    assert "memory" in stderr
    assert "download it again" not in stderr


def test_categories_are_counted_and_named(project):
    project.write("classes.txt", "cat\ndog\nbird\n")
    rows = [{"meta": {"tags": [10, 1]}}, {"meta": {"tags": [1, 1], "note": "x"}}, {"meta": {"tags": [2]}}, {}]
    build(project, {"a.jsonl": json_lines(rows)}, 'category = "meta.tags"\nlabels = "classes.txt"')
    train = splits(project)["train"]
    assert train["columns"] == {"meta": {"type": "json", "nulls": 1}}
    assert list(train["samples_per_category"].items()) == [
        ("1", {"n_samples": 2, "name": "dog"}),
        ("2", {"n_samples": 1, "name": "bird"}),
        ("10", {"n_samples": 1, "name": "?"}),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "whole"),
    [("parquet", PARQUET), ("jsonl", LINES), ("csv", CSV.encode())],
    ids=["parquet", "jsonl", "csv"],
)
def test_damaged_files_never_crash_it(project, suffix, whole):
    files = {f"{number}.{suffix}": data for number, data in enumerate([whole, *mutations(whole, 150)])}
    run = build(project, files, 'category = "text"\nunique = "id"', exit=1)
    assert [error for error in run.errors if not error.startswith("set/")] == [], run.stderr
    assert "Traceback" not in run.stderr


def test_without_pyarrow_it_is_exit_2_with_the_install_line(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install pyarrow" in build(project, {"a.csv": CSV}, exit=2).stderr


@pytest.mark.slow
def test_a_build_with_nothing_to_do_imports_no_reader(project):
    project.write("t.jinja", "{{ stats.splits.train.n_samples }}")
    others = """
        [steps.card]
        uses = "template"
        template = "t.jinja"
        data = { stats = "stats.json" }
        output = "card.md"
        [steps.audit]
        uses = "release-check"
        inputs = "set"
    """
    build(project, {"a.csv": CSV, "README.md": CARD.format("")}, others)
    script = "import sys; from releasebuild.cli.main import main; assert main([]) == 0; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], cwd=project.root, capture_output=True, text=True, check=True)
    assert {"pyarrow", "numpy", "yaml", "jinja2", "jsonschema", "zlib_ng"}.intersection(run.stdout.split()) == set()


def test_the_manual_lists_every_finding():
    page = (Path(__file__).parents[2] / "docs/steps/table-stats.md").read_text()
    assert [rule.name for rule in built_in_rules("table-stats") if f"| `{rule.name}` |" not in page] == []
