"""`datasets` is the judge of which files are data."""

import random

import datasets
import pytest
from datasets.load import LocalDatasetModuleFactory

from releasebuild.conventions.data_files import find_configs
from support.seed import SEED
from support.tables import LAYOUTS, write_dataset

datasets.disable_progress_bars()


@pytest.mark.parametrize(("data", "others", "culprit"), LAYOUTS)
def test_release_check_blames_a_file_exactly_where_the_rows_come_out_wrong(project, tmp_path, data, others, culprit):
    write_dataset(project, data, others)
    try:
        loaded = datasets.load_dataset(str(project.root / "set"), cache_dir=str(tmp_path / "cache"))
        rows = sorted(text.split()[0] for split in loaded.values() for text in split["txt"])
    except Exception:
        rows = None
    assert (rows == sorted(name.removesuffix(".gz") for name in data.split() * 2)) == (culprit is None)


def test_splits_are_those_that_datasets_finds(tmp_path):
    rng = random.Random(SEED)
    folders = [
        "",
        "",
        "data/",
        "train/",
        "en/val/",
        "my_test/",
        "dev2-a/",
        "pretrain/",
        ".cache/",
        "__x/",
        "a/train_b/",
    ]
    stems = ["0", "train", "a-valid.b", "testing1", "contest", "Train", "extra-00000-of-00002", "config", "metadata"]
    suffixes = ["csv", "csv", "jsonl.gz", "json", "parquet", "tar", "tar.index", "txt", "py", "png", "tsv", "md"]
    compared = 0
    for number in range(90):
        kinds = rng.sample(suffixes, 2)
        paths = {f"{rng.choice(folders)}{rng.choice(stems)}.{rng.choice(kinds)}" for _ in range(rng.randint(1, 5))}
        for path in paths:
            (tmp_path / str(number) / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / str(number) / path).touch()
        [ours] = find_configs(paths)
        try:
            module = LocalDatasetModuleFactory(str(tmp_path / str(number))).get_module()
        except (ValueError, FileNotFoundError):
            continue
        [config] = module.builder_configs_parameters.builder_configs
        start = f"{tmp_path.resolve()}/{number}/"
        theirs = {
            str(split): [path.removeprefix(start) for path in found] for split, found in config.data_files.items()
        }
        assert ours.splits == theirs, paths
        compared += 1
    assert compared > 30
