"""Write made-up reviews into the current folder: `reviews/`, with Parquet files in the Hub's layout and a card."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FILES = {
    "train-00000-of-00002": range(40),
    "train-00001-of-00002": range(40, 80),
    "test-00000-of-00001": range(80, 100),
}


def main() -> None:
    Path("reviews/data").mkdir(parents=True, exist_ok=True)
    Path("reviews/README.md").write_text("---\nlicense: cc0-1.0\n---\n# Made-up reviews\n")
    for name, numbers in FILES.items():
        rows = [{"id": n, "author": f"a{n // 4}", "stars": n % 5 + 1, "text": f"Review {n}."} for n in numbers]
        pq.write_table(pa.Table.from_pylist(rows), f"reviews/data/{name}.parquet")


if __name__ == "__main__":
    main()
