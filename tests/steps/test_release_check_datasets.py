import bz2
import gzip
import io
import json
import lzma
import random

import pyarrow as pa
import pytest
import zstandard

from support.containers import zipped
from support.seed import SEED
from support.tables import CARD, LAYOUTS, SAMPLES, configs, data_file, dataset_info, shard_of, tar, write_dataset


def check(project, data, others, *, inputs='"set"', options="", exit):
    write_dataset(project, data, others)
    project.spec(f'[steps.gate]\nuses = "release-check"\ninputs = {inputs}\n{options}')
    return project.build("-j", "1", exit=exit)


def arrow_file():
    table = pa.table({"a": [1]})
    with pa.ipc.new_file(buffer := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    return buffer.getvalue()


ROWS = data_file("a.jsonl")
WHOLE = {
    "parquet": data_file("a.parquet"),
    "jsonl.gz": gzip.compress(ROWS),
    "jsonl.zst": zstandard.compress(ROWS),
    "jsonl.xz": lzma.compress(ROWS),
    "jsonl.bz2": bz2.compress(ROWS),
    "tgz": gzip.compress(tar({"a": ROWS})),
    "zip": zipped({"inner.zip": zipped({"a": ROWS}), "b": ROWS}),
    "arrow": arrow_file(),
    "png": b"\x89PNG\r\n\x1a\n" + bytes(9000) + b"IEND\xaeB`\x82",
    "jpg": b"\xff\xd8\xff\xe1\x00\x04\xff\xd9\xff\xda" + bytes(9000) + b"\xff\xd9",  # with a thumbnail
}


def test_a_file_that_is_cut_anywhere_fails_and_a_whole_one_passes(project):
    rng = random.Random(SEED)
    whole = {f"whole.{suffix}": data for suffix, data in WHOLE.items()}
    whole["with-video.jpg"] = WHOLE["jpg"] + bytes(9000)
    whole["__0_0.distcp"] = zipped({"a": "x"}) + zipped({"b": "y"})
    cut = {
        f"cut{size}.{suffix}": data[:size]
        for suffix, data in WHOLE.items()
        for size in (len(data) - 1, 9, *rng.sample(range(9, len(data)), 12))
    }
    cut["cut.tar"] = tar({"a": bytes(2000)})[:1500]
    cut["cut.tar.gz"] = gzip.compress(cut["cut.tar"])
    cut["page.parquet"] = b"<html>Not found</html>"
    errors = check(project, "", whole | cut, exit=1).errors
    assert sorted(error.partition(": ")[0] for error in errors) == sorted(f"set/{name}" for name in cut)
    assert all(error.endswith("[truncated]") for error in errors)


@pytest.mark.parametrize(
    ("data", "others", "warning"),
    [
        ("", {"a.tar": tar({"a": b"x"})[:1024]}, "a.tar: has no end-of-archive marker"),
        ("", {"a.jpg": "<html>Not found"}, "a.jpg: is HTML"),
        ("", {"a.txt.gz": ROWS}, "a.txt.gz: does not start as a .gz file does"),
        ("train/0.tar", {"val/0.tar": data_file("train/0.tar")}, "val/0.tar: has the same bytes as set/train/0.tar"),
        ("a.jsonl", {"b.jsonl": ROWS}, "b.jsonl: has the same bytes"),
        ("a.csv", {"README.md": configs(train=["*.csv", "old/*"])}, "README.md: old/*, in the data_files"),
    ],
)
def test_warnings(project, data, others, warning):
    [found] = check(project, data, others, exit=0).warnings
    assert found.startswith(f"set/{warning}")


@pytest.mark.slow
@pytest.mark.parametrize(("data", "others", "culprit"), LAYOUTS)
def test_what_the_loader_would_misread_is_named(project, data, others, culprit):
    warnings = check(project, data, others, exit=0).warnings
    assert [warning.partition(": ")[0] for warning in warnings] == ([f"set/{culprit}"] if culprit else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"model-0.1.0.tar.gz": WHOLE["tgz"], "model-0.1.0.tar.gz.sig": "x", "eval.csv": "a"},
        {"model-2025-03-01.tar.gz": WHOLE["tgz"], "eval.csv": "a"},
        {"vocab.json": json.dumps({str(n): n for n in range(999)}), "tokenizer.json": "{\n}", "merges.txt": "a b"},
        {"weights.npy": bytes(2 << 20), "results.csv": "a", "eval.py": "x"},
        {"model.onnx": "x", ".cache/huggingface/download/model.onnx.lock": ""},
        {"README.md": CARD.format("").replace("\n", "\r")},
        {"requirements.txt": "numpy", "pyproject.toml": "[project]", "test/test_a.py": "x"},
        {"train/a/1.png": "x" * 99, "train/b/1.png": "x" * 99, "train/metadata.csv": "file_name", "classes.txt": "a"},
        {"train.json": '{\n"data": []}', "dev.json": '{\n"data": [1]}'},
    ],
)
def test_other_kinds_of_release_raise_no_alarm(project, files):
    assert check(project, "", files, exit=0).warnings == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (configs(train="train-*.csv"), "train-*.csv, in the data_files of the config default, matches no data file"),
        (configs(train=["data/*", "more.csv"]), "more.csv, in the data_files"),
        (configs(train="data/*", test="data/test*"), "data/test*, in the data_files"),
        (configs(**{"dev-a": "data/*"}), "data_files must be"),
        (configs(train="data/**.csv"), "has ** beside other characters"),
        (CARD.format("configs:\n- data_files: data/*\n"), "each have a config_name"),
        (CARD.format("configs:\n- config_name: en\n  data_dir: en\n"), "en/**, in the data_files of the config en"),
        (CARD.format("dataset_info:\n  config_name: en\n"), "is for the config en, but it has no configs"),
        (configs(train="data/*").encode("utf-8-sig"), "byte order mark"),
    ],
)
def test_configs_that_would_not_load_fail(project, card, cause):
    [error] = check(project, "data/train-0.csv", {"README.md": card}, exit=1).errors
    assert error.startswith("set/README.md: ")
    assert cause in error


@pytest.mark.parametrize("inputs", ['["set/README.md", "set/a/data"]', '["README.md", "set/a"]'])
def test_data_files_are_found_wherever_the_card_comes_from(project, inputs):
    project.write("README.md", configs(train="data/*"))
    assert (
        check(project, "a/data/0.csv", {"README.md": configs(train="a/data/*")}, inputs=inputs, exit=0).warnings == []
    )


def _configs(*entries):
    return {"README.md": CARD.format("configs:\n" + "".join(f"- {{{entry}}}\n" for entry in entries))}


def _two(first, second):
    return _configs(f"{first}, data_files: 1.*", f"{second}, data_files: 2.*")


_A_AND_B = _two("config_name: a", "config_name: b")
_OLD_INFOS = json.dumps({"x--y": {"splits": {"train": {"num_examples": 9}}}})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "others", "words"),
    [
        ("data/train-00000-of-00001.jsonl data/test-ood-00000-of-00001.jsonl", {}, "refuses test-ood as the name"),
        ("data/all-00000-of-00001.jsonl", {}, "refuses all as the name"),
        ("1.jsonl", {"README.md": configs(All="1.*")}, "refuses All as the name"),
        ("1.jsonl 2.jsonl", _two("config_name: default", "config_name: b, default: true"), "default: default and b"),
        ("1.jsonl 2.jsonl", _two("config_name: a", "config_name: en/fr"), "en/fr has the character /"),
        ("1.jsonl 2.jsonl", _two("config_name: a", "config_name: 2024"), "2024 is not text"),
        ("1.jsonl 2.jsonl", _two("config_name: a", "config_name: a"), "a is used 2 times"),
        ("1.csv 2.jsonl", _A_AND_B, "b is JSON, but would be read as CSV"),
        ("2.csv", _A_AND_B | {"1.tsv": "a\tb\n1\t2\n"}, "b is CSV, but would be read as TSV"),
        ("train.jsonl", {"instruction.md": "# How to label"}, "instruction.md: datasets.load_dataset would take it"),
        ("train.jsonl", {"dataset_infos.json": _OLD_INFOS}, "states 9 rows for train, which has 2"),
        (
            "train.jsonl test.jsonl",
            {"dataset_infos.json": _OLD_INFOS},
            "the splits train, but the data has train, test",
        ),
        ("1.csv", _two("config_name: a", 'config_name: b, sep: "\\t"') | {"2.tsv": "a\tb\n1\t2\n"}, None),
        ("1.jsonl 2.jsonl", _two("config_name: '2023'", "config_name: en-fr, default: true"), None),
        ("data/test_ood-00000-of-00001.jsonl", {"instruction.md": "# How to label"}, None),
        ("train.jsonl", {"dataset_infos.json": _OLD_INFOS, "README.md": dataset_info(description="new")}, None),
    ],
)
def test_names_and_configs_that_datasets_cannot_load(project, data, others, words):
    run = check(project, data, others, exit=None)
    assert [words in message for message in run.errors + run.warnings] == ([True] if words else [])


def test_two_configs_may_have_equal_files(project):
    card = CARD.format("configs:\n- {config_name: all, data_dir: all}\n- {config_name: en, data_dir: en}\n")
    assert check(project, "", {"README.md": card, "all/0.jsonl": ROWS, "en/0.jsonl": ROWS}, exit=0).warnings == []


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("metadata.csv", "\ufefffile_name,text\r\n./a/1.png,x\r\n\r\ngone.png,y\r\n"),
        ("metadata.jsonl", '{"left_file_name": "a/1.png"}\n\n{"file_names": ["a/1.png", "gone.png"]}\n'),
    ],
)
def test_a_row_of_metadata_without_its_file_fails(project, name, table):
    files = {"train/a/1.png": WHOLE["png"], f"train/{name}": table}
    [error] = check(project, "", files, exit=1).errors
    assert error == f"set/train/{name}: names 1 file that the release lacks: gone.png [missing-media]"
    assert check(project, "", files | {"train/gone.png": WHOLE["png"]}, exit=0).warnings == []


def test_metadata_without_a_column_of_file_names_fails_if_the_card_names_it(project):
    files = {"train/1.png": WHOLE["png"], "train/metadata.csv": "image,text\n1.png,a\n"}
    [warning] = check(project, "", files, exit=0).warnings
    [error] = check(project, "", files | {"README.md": configs(train="train/*")}, exit=1).errors
    assert all(text.startswith("set/train/metadata.csv: has no column file_name") for text in (warning, error))


def test_samples_are_held_to_the_types_that_datasets_gives_them(project):
    files = {}
    for number, (train, test, _) in enumerate(SAMPLES):
        files |= {f"{number}/train/0.tar": train, f"{number}/test/0.tar": test}
    entries = [{"config_name": f"c{number}", "data_dir": str(number)} for number in range(len(SAMPLES))]
    run = check(project, "", files | {"README.md": CARD.format(f"configs: {json.dumps(entries)}\n")}, exit=1)
    for messages, name in ((run.errors, "unloadable-samples"), (run.warnings, "altered-samples")):
        assert all(message.endswith(f"[{name}]") for message in messages)
        expected = [number for number, (_, _, finding) in enumerate(SAMPLES) if finding == name]
        assert sorted(int(message.split("/")[1]) for message in messages) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "options", "errors", "warnings"),
    [
        (configs(train="*.tar"), "", ["1.tar"], []),
        (configs(train="*.tar"), 'allow = "1.tar"', ["2.tar"], []),
        (configs(train="*.tar"), 'ignore = "unloadable-samples"', [], []),
        (CARD.format(""), "", [], ["1.tar"]),
        ("# For the webdataset loader", "", [], []),
        (dataset_info(features=[{"name": "json", "dtype": "json"}]), "", [], []),
        (dataset_info(features=[{"name": "json", "struct": [{"name": "n", "dtype": "int32"}]}]), "", [], ["1.tar"]),
    ],
)
def test_the_card_decides_whether_shards_must_load_with_datasets(project, card, options, errors, warnings):
    files = {f"{number}.tar": shard_of({"n": value}) for number, value in enumerate([1, "a", "b"])}
    run = check(project, "", files | {"README.md": card, "LICENSE": "MIT"}, options=options, exit=len(errors))
    problem = "datasets.load_dataset would fail: in sample 0, json.n is text, but its column takes a whole number"
    for messages, names in ((run.errors, errors), (run.warnings, warnings)):
        assert [message.split(" (and 1 more shard like it)")[0].split(" [")[0] for message in messages] == [
            f"set/{name}: {problem}" for name in names
        ]
