"""Sources and specs for `parquet-pack`, and what it wrote."""

import json

import pyarrow.parquet as pq


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def pack_spec(project, options="", more=""):
    project.spec(f'[steps.pack]\nuses = "parquet-pack"\ninputs = "raw"\noutput = "dist/data"\n{options}\n{more}')


def shard_bytes(project):
    return {name: project.read(f"dist/data/{name}") for name in project.files("dist/data")}


def shard_rows(project):
    return {name: pq.read_table(project.root / "dist/data" / name).to_pylist() for name in project.files("dist/data")}


def packed_rows(project, by="id"):
    return sorted((row for rows in shard_rows(project).values() for row in rows), key=lambda row: row[by])


def packed_schema(project):
    return pq.read_schema(project.root / "dist/data" / project.files("dist/data")[0])
