import pytest

from releasebuild.conventions.numbering import find_gaps, find_mixed_exports

WEIGHTS, TABLE, SHARD = "m/model-{:05}-of-00003.safetensors", "train-{:05}-of-00003.parquet", "train-{:06}.tar.gz"


@pytest.mark.parametrize(
    ("form", "present", "gaps"),
    [
        (WEIGHTS, [1, 2, 3], []),
        (WEIGHTS, [0, 1, 2, 3], []),
        (WEIGHTS, [1, 2], [(3, 1)]),
        (WEIGHTS, [3], [(1, 2)]),
        (WEIGHTS, [2], [(1, 1), (3, 1)]),
        (TABLE, [0, 1, 2], []),
        (TABLE, [1, 2, 3], []),
        (TABLE, [1, 2], [(0, 1)]),
        (TABLE, [0, 1], [(2, 1)]),
        ("x-{:09}-of-999999999", [0], [(1, 999_999_998)]),
        (SHARD, [7, 8, 9], []),
        (SHARD, [0, 1, 4], [(2, 2)]),
        ("{:05}.tar", [0, 2], [(1, 1)]),
        ("news-{}.tar", [2019, 2021], []),
        ("eval-{:06}.jsonl", [0, 500, 1000], []),
        ("n{:08}.tar", [1440764, 1440766], []),
        ("{:04}.jpg", [1, 3], []),
    ],
)
def test_gaps(form, present, gaps):
    assert list(find_gaps(map(form.format, present))) == [(form.format(first), length) for first, length in gaps]


def test_a_hash_after_the_count_does_not_split_a_series():
    assert list(find_gaps(["train-00000-of-00002-4f0a11.parquet", "train-00001-of-00002-be77c0.parquet"])) == []


@pytest.mark.parametrize(
    ("names", "gaps"),
    [
        ("train/00.tar train/02.tar val/01.tar", []),
        ("train-00-of-03.tar train-01-of-03.tar test-02-of-03.tar", []),
        ("train-00-of-04.tar train-01-of-04.tar test-03-of-04.tar", ["train-02-of-04.tar"]),
        ("train/00.tar train/02.tar val/00.tar val/01.tar", ["train/01.tar"]),
        ("en/train/00.tar en/train/02.tar de/val/01.tar", ["en/train/01.tar"]),
    ],
)
def test_numbers_may_run_on_across_splits(names, gaps):
    assert [gap.first for gap in find_gaps(names.split())] == gaps


@pytest.mark.parametrize(
    ("first", "second", "mixed"),
    [
        ("a-00-of-01.parquet", "a-00-of-02.parquet", True),
        ("a-00-of-01-4f0a11.parquet", "a-00-of-01-be77c0.parquet", True),
        ("a-00-of-01-4f0a11.parquet", "a-00-of-02.parquet", True),
        ("a-00-of-01.parquet", "b-00-of-02.parquet", False),
        ("m-01-of-01.fp16.safetensors", "m-01-of-02.safetensors", False),
    ],
)
def test_two_exports(first, second, mixed):
    assert list(find_mixed_exports([second, first])) == ([[first, second]] if mixed else [])
