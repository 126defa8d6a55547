import gzip

import pytest

from support.gguf_files import write_gguf
from support.reported import TOKEN
from support.tables import json_lines, parquet, tar

ROWS = [{"text": "a\x1b[0m", "label": "x"}, {"text": TOKEN, "label": None}]
FILES = {
    "rows.parquet": parquet({key: [row[key] for row in ROWS] for key in ROWS[0]}),
    "rows.jsonl": json_lines(ROWS),
    "rows.JSONL.gz": gzip.compress(json_lines(ROWS)),
    "rows.csv": f"\ufefftext,label\r\na\x1b[0m,x\r\n{TOKEN},\r\n".encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_table(project, name):
    project.write(name, FILES[name])
    found = project.run("inspect", "--json", name).json
    assert (found["format"], found["rows"]) == (name.lower().split(".")[1], 2)
    assert found["columns"] == {"text": {"type": "string", "nulls": 0}, "label": {"type": "string", "nulls": 1}}
    assert found["sample"] == [{"text": "a\x1b[0m", "label": "x"}, {"text": "[secret]", "label": "null"}]
    assert "\x1b" not in project.run("inspect", name).stdout


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.parquet", FILES["rows.parquet"][:-9], "cannot be read as Parquet"),
        ("a.jsonl", b'{"a": 1}\n{"a": \n', "line 2"),
        ("a.gguf", b"GGUF\3\0\0\0", "truncated"),
    ],
)
def test_a_damaged_file(project, name, data, said):
    project.write(name, data)
    assert said in project.run("inspect", name, exit=1).stderr


def test_the_first_samples_of_a_shard(project):
    project.write("0.tar", tar({"a.jpg": bytes(2000), "a.cls": b"3\n", "a.json": b'{"w": 2}'}))
    sample = {"__key__": "a", "jpg": "(2.0 kB)", "cls": "3", "json.w": "2"}
    assert project.run("inspect", "--json", "0.tar").json["sample"] == [sample]


def test_gguf(project):
    import gguf

    write_gguf(project.root / "model.gguf")
    tensors = gguf.GGUFReader(project.root / "model.gguf").tensors
    found = project.run("inspect", "--json", "model.gguf").json
    assert (found["format"], found["metadata"]["general.architecture"]) == ("gguf", "llama")
    assert found["parameters"] == sum(tensor.n_elements for tensor in tensors)
    assert {name: of["bytes"] for name, of in found["tree"]["keys"].items()} == {t.name: t.n_bytes for t in tensors}
