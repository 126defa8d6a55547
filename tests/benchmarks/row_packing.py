"""300,000 conversations, de-duplicated, split and written as Parquet."""

import shutil

import pyarrow.parquet as pq
from conversations import write_conversations
from jobs import race
from measure import in_turns, ours, script
from report import Remark

ROWS = 300_000
STEP = {"uses": "parquet-pack", "inputs": "source", "unique": ["messages"], "output": "out"}


def packing(folder):
    return ours(folder, {"pack": {**STEP, "splits.train": 0.98, "splits.test": 0.02}})


def row_count(command):
    command.run()
    count = sum(pq.read_metadata(path).num_rows for path in command.folder.glob("out/*.parquet"))
    command.clean()
    return count


def pack_rows(folder, rounds):
    write_conversations(folder / "source", ROWS)
    build, datasets, duckdb = packing(folder), script(folder, "pack_datasets.py"), script(folder, "pack_duckdb.py")
    assert row_count(build) == row_count(datasets) == row_count(duckdb) < ROWS
    title = "300,000 conversations to Parquet"
    yield race(f"{title}, against datasets", build, datasets, min(rounds, 3), last=False, must=1.5, most_memory=400)
    yield race(f"{title}, against DuckDB", build, duckdb, rounds, last=False, aim=1)


def pack_rows_growth(folder, rounds):
    found = []
    for rows in (ROWS, 10 * ROWS):
        write_conversations(folder / "source", rows)
        found += [*in_turns([packing(folder)], 1), packing(folder).peak_memory()]
        shutil.rmtree(folder / "source")
    time, memory, large_time, large_memory = found
    yield Remark(
        f"{ROWS:,} to {10 * ROWS:,} rows: {time:.1f} to {large_time:.1f} s ({large_time / time:.1f}x; at most 12x), "
        f"{memory:.0f} to {large_memory:.0f} MiB",
        holds=large_time <= 12 * time,
    )
