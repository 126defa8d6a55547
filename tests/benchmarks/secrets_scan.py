"""`release-check` on the same rows in each kind of container."""

import gzip
import io
import json
import random
import shutil
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
from measure import in_turns, ours
from report import Remark


def write_rows(path, texts):
    documents = (json.dumps({"text": text}).encode() + b"\n" for text in texts)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"text": texts}), path)
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(b"".join(documents), 1))
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("rows.jsonl", b"".join(documents))
    else:
        with tarfile.open(path, "w") as archive:
            for number, data in enumerate(documents):
                member = tarfile.TarInfo(f"{number}.json")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def secrets_scan(folder, rounds, rows=200_000):
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucmfwypg", k=rng.randint(2, 9))) for _ in range(5000)]
    texts = [" ".join(rng.choices(words, k=150)) for _ in range(rows)]
    size = sum(map(len, texts)) / 1e6
    for name in ("rows.parquet", "rows.jsonl.gz", "rows.zip", "rows.tar"):
        (folder / "rows").mkdir()
        write_rows(folder / "rows" / name, texts)
        build = ours(folder, {"audit": {"uses": "release-check", "inputs": "rows", "require": []}})
        [seconds], memory = in_turns([build], rounds), build.peak_memory()
        yield Remark(
            f"release-check on {size:.0f} MB of text in {name}: {seconds:.1f} s in {memory:.0f} MiB", holds=memory < 400
        )
        shutil.rmtree(folder / "rows")
