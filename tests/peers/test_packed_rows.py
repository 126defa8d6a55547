"""`datasets` loads what `parquet-pack` writes, and `mlcroissant` loads what `croissant` describes."""

import gzip
import io
import json
import re

import datasets
import mlcroissant
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mlcroissant._src.operation_graph.operations import extract
from PIL import Image

from support.examples import SPECS, prepare
from support.rows import jsonl, pack_spec
from support.shards import make_tar

pytestmark = [pytest.mark.usefixtures("one_job"), pytest.mark.filterwarnings("ignore")]
datasets.disable_progress_bars()

CROISSANT = """
[steps.croissant]
uses = "croissant"
inputs = ["dist"]
name = "rows"
description = "Rows."
license = "cc-by-4.0"
rai = { dataLimitations = "Few.", hasSyntheticData = true, wasDerivedFrom = ["https://example.org/raw"] }
output = "dist/croissant.json"
"""
ROWS = [
    {
        "id": number,
        "zip code": f"{number:03}x",
        "label": ["neg", "pos"][number % 2],
        "score": number / 4 if number % 5 else None,
        "tags": ["a"] * (number % 3),
        "meta": {"is ok": number > 9, "where": {"x": number}},
        "created_at": "2020-01-02T03:04:05",
        "messages": [{"role": "user", "content": f"question {number}"}, {"role": "assistant", "content": "é"}],
    }
    for number in range(60)
]


@pytest.fixture
def records(project, tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "EXTRACT_PATH", extract.epath.Path(tmp_path / "extracted"))

    def by_record_set():
        dataset = mlcroissant.Dataset(project.root / "dist/croissant.json")
        assert not dataset.metadata.issues.errors
        return {each.name: plain(list(dataset.records(each.uuid))) for each in dataset.metadata.record_sets}

    return by_record_set


def plain(value):
    """mlcroissant gives text as bytes, and names a field by its whole id."""
    if isinstance(value, dict):
        return {key.rpartition("/")[2].replace("%20", " "): plain(field) for key, field in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value.decode() if isinstance(value, bytes) else value


def load(project, tmp_path, **options):
    return datasets.load_dataset(str(project.root / "dist"), cache_dir=str(tmp_path / "hf"), **options)


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def png():
    Image.new("RGB", (3, 2)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def test_both_load_every_packed_row(project, tmp_path, records):
    project.write("raw/a.jsonl", jsonl(ROWS))
    pack_spec(project, 'classes = "label"\nsplits = { train = 0.7, holdout = 0.3 }\nshards = { train = 3 }', CROISSANT)
    project.build("--strict")
    loaded, text = load(project, tmp_path), datasets.Value("string")
    assert loaded["train"].features == {
        "id": datasets.Value("int64"),
        "zip code": text,
        "label": datasets.ClassLabel(names=["neg", "pos"]),
        "score": datasets.Value("float64"),
        "tags": datasets.List(text),
        "meta": {"is ok": datasets.Value("bool"), "where": {"x": datasets.Value("int64")}},
        "created_at": text,
        "messages": datasets.List({"role": text, "content": text}),
    }
    assert by_id([*loaded["train"], *loaded["holdout"]]) == [row | {"label": row["id"] % 2} for row in ROWS]
    assert list(load(project, tmp_path, streaming=True)["holdout"]) == list(loaded["holdout"])
    found = records()
    assert found.keys() == loaded.keys()
    for split, rows in found.items():
        for row in rows:
            row["meta"]["where"] = row.pop("where")  # mlcroissant moves an inner object to the top
        assert rows == list(loaded[split])


def test_the_features_of_a_parquet_source_are_kept(project, tmp_path, records):
    features = datasets.Features(
        id=datasets.Value("int32"),
        image=datasets.Image(),
        label=datasets.ClassLabel(names=["z", "a", "unused"]),
        tags=datasets.List(datasets.ClassLabel(names=["O", "PER"])),
        day=datasets.Value("date32"),
        time=datasets.Value("timestamp[ms, tz=UTC]"),
        price=datasets.Value("decimal128(5, 2)"),
        half=datasets.Value("float32"),
        free=datasets.Json(),
    )
    rows = [
        dict.fromkeys(features) | {"id": n, "image": {"bytes": png()}, "label": n % 2, "tags": [1], "free": {"a": n}}
        for n in range(4)
    ]
    source = datasets.Dataset.from_list(rows, features)
    source.to_parquet(project.write("raw/a.parquet", b""))
    pack_spec(project, more=CROISSANT)
    project.build("--strict")
    loaded = load(project, tmp_path)["train"]
    assert loaded.features == features
    assert by_id(loaded) == list(source)
    assert [row["image"].size for row in records()["train"]] == [(3, 2)] * 4


def test_mlcroissant_loads_messages_with_tool_calls(project, records):
    call = {"role": "assistant", "calls": [{"name": "add"}]}
    project.write("raw/a.jsonl", jsonl([{"messages": [{"role": "user"}, call]}]))
    pack_spec(project, more=CROISSANT)
    project.build("--strict")
    assert records()["train"] == [
        {"messages": [{"role": "user"}, {"role": "assistant"}], "calls": [{"name": None}, {"name": "add"}]}
    ]


def test_a_column_of_the_type_json_loads(project, tmp_path):
    pq.write_table(pa.table({"free": pa.array(['{"a": 1}'], pa.json_())}), project.write("raw/a.parquet", b""))
    pack_spec(project)
    project.build("--strict")
    assert list(load(project, tmp_path)["train"]) == [{"free": {"a": 1}}]


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "csv", "tsv"])
def test_mlcroissant_loads_text_tables(project, tmp_path, records, suffix):
    odd = "train 1" if "gz" in suffix else "train [1]"  # datasets fails on brackets in a compressed file's name
    for name, rows in {odd: ROWS[:20], "train 2": ROWS[20:50], "test": ROWS[50:]}.items():
        lines = ["id,zip code,score", *(f"{row['id']},{row['zip code']},{row['score'] or ''}" for row in rows)]
        text = jsonl(rows) if "json" in suffix else "\n".join(lines).replace(",", "," if suffix == "csv" else "\t")
        project.write(f"dist/{name}.{suffix}", gzip.compress(text.encode()) if "gz" in suffix else text)
    project.spec(CROISSANT)
    project.build("--strict")
    found = records()
    assert {split: len(rows) for split, rows in found.items()} == {"train": 50, "test": 10}
    for column in ("id", "zip code", "score", *(["messages", "tags"] if "json" in suffix else [])):
        assert [row[column] for row in by_id(found["train"] + found["test"])] == [row[column] for row in ROWS]
    assert load(project, tmp_path).num_rows == {"train": 50, "test": 10}


def test_mlcroissant_loads_every_member_of_shards(project, records):
    for name, keys in {"train/0.tar": "ab", "train/1.tar.gz": "c", "val/0.tar": "d"}.items():
        parts = {"png": png(), "meta.json": {"a": 1}, "cls": b"7"}
        shard = make_tar([(f"v1.0/{key}.{extension}", data) for key in keys for extension, data in parts.items()])
        project.write(f"dist/{name}", gzip.compress(shard) if name.endswith("gz") else shard)
    project.spec(CROISSANT)
    project.build("--strict")
    found = records()
    assert {name: sorted(row["key"] for row in rows) for name, rows in found.items()} == {
        f"{split}/{suffix}": [f"v1.0/{key}" for key in keys]
        for split, keys in {"train": "abc", "validation": "d"}.items()
        for suffix in ("png", "json", "cls")
    }
    assert found["validation/png"][0]["content"].size == (3, 2)
    assert json.loads(found["validation/json"][0]["content"]) == {"a": 1}


def test_the_code_of_the_guide_loads_the_example(project, tmp_path, monkeypatch):
    prepare(project, "chats")
    project.build("--strict")
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf")
    guide = (SPECS.parent / "docs/guides/release-a-text-dataset.md").read_text()
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], names := {})
    assert names["topics"] == ["differences", "products", "sums"]
    assert sum(names["chats"].num_rows.values()) == 199
    assert plain(names["test_rows"]) == list(names["chats"]["test"])
