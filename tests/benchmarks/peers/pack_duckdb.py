"""Drop the repeated conversations in `source`, shuffle and split the rest, and write Parquet, with DuckDB."""

import os

import duckdb

os.mkdir("out")
duckdb.sql("CREATE TABLE kept AS SELECT DISTINCT ON (messages) * FROM read_json('source/*.jsonl')")
for name, condition in (("train", "> 0"), ("test", "= 0")):
    duckdb.sql(f"COPY (FROM kept WHERE hash(id) % 50 {condition} ORDER BY hash(id, 1)) TO 'out/{name}.parquet'")
