import io
import random
from collections import Counter
from itertools import groupby

import pytest

from releasebuild.checks.shards.archives import check_archive
from releasebuild.formats.tar.samples import split_name
from releasebuild.formats.tar.scanner import Scanner
from releasebuild.formats.tar.summary import summarise
from support.seed import SEED
from support.shards import COMPRESS, make_tar


def summary_of(data):
    return summarise(Scanner(io.BytesIO(data)))


def is_fatal(finding):
    return finding.severity == "error"


def files(*names):
    return make_tar([(name, b"x") for name in names])


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("a.meta.json", ("a", "meta.json")),
        ("v1.0/a.JPG", ("v1.0/a", "JPG")),
        ("./a.jpg", ("./a", "jpg")),
        ("dir/._a.jpg", ("dir/", "_a.jpg")),
        ("dir/__x__/a.jpg", ("dir/__x__/a", "jpg")),
        ("./._a.jpg", None),
        (".DS_Store", None),
        ("v1.0/README", None),
        ("__meta__/a.jpg", None),
    ],
)
def test_split_name(name, parts):
    assert split_name(name) == parts


def test_the_summary_cuts_names_as_split_name_does():
    rng = random.Random(SEED)
    starts, ends = ["", "a", "b", ".", "/", "__", "\n"], [".x", ".X", ".x.y", ".", "z"]
    names = ["".join(rng.choices(starts, k=rng.randint(1, 4))) + rng.choice(ends) for _ in range(600)]
    parts = list(filter(None, map(split_name, names)))
    result = summary_of(files(*names))
    assert result.samples == len(list(groupby(key for key, _ in parts)))
    assert result.shapes.keys() == {key for key, _ in parts}
    assert {name: total.count for name, total in result.extensions.items()} == Counter(end.lower() for _, end in parts)


def test_an_extension_twice_in_any_case_is_fatal():
    (finding,) = check_archive(summary_of(files("a.jpg", "a.JPG")))
    assert is_fatal(finding)
    assert finding.message.startswith("member a.JPG at offset 1024 is a duplicate")


def test_a_finding_is_told_once_with_a_count():
    (finding,) = check_archive(summary_of(files("a.jpg", "README", "LICENSE", "NOTICE")))
    assert finding.message.endswith("has no extension, so the loader skips it (and 2 more like it)")


def test_reserved_names_are_skipped_without_a_word():
    result = summary_of(files("__meta__/info.json", "a.jpg"))
    assert (result.samples, result.files, result.first_key, check_archive(result)) == (1, 2, "a", [])


@pytest.mark.parametrize(("members", "fatal"), [(4, False), (3, True)])
def test_no_marker_is_truncation_if_the_last_sample_is_short(members, fatal):
    (finding,) = check_archive(summary_of(files("a.jpg", "a.cls", "b.jpg", "b.cls")[: members * 1024]))
    assert is_fatal(finding) is fatal
    assert ("b, lacks cls" in finding.message) is fatal


@pytest.mark.parametrize(
    ("codec", "cut", "fatal"),
    [("bzip2", 1024, [True]), ("zstd", 1024, [False]), ("zstd", 4096, []), ("gzip", 4096, [])],
)
def test_several_streams_are_fatal_only_if_the_loader_loses_members(codec, cut, fatal):
    data = files("a.jpg", "b.jpg")
    result = summary_of(COMPRESS[codec](data[:cut]) + COMPRESS[codec](data[cut:]))
    assert [is_fatal(finding) for finding in check_archive(result)] == fatal


@pytest.mark.parametrize(
    ("names", "fatal"), [(["a.jpg", "b.jpg", "a.cls", "b.cls"], True), (["a.jpg", "b.jpg", "a.jpg"], False)]
)
def test_a_key_that_returns_is_fatal_if_it_brings_the_rest_of_its_sample(names, fatal):
    (finding,) = check_archive(summary_of(files(*names)))
    assert is_fatal(finding) is fatal
