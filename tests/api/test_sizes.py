import pytest

from releasebuild.api.sizes import format_size, parse_size


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        (7, 7),
        (5e9, 5 * 10**9),
        ("7", 7),
        ("5GB", 5 * 10**9),
        ("512MiB", 2**29),
        ("1.5 gb", 15 * 10**8),
        ("4.1MB", 4_100_000),
    ],
)
def test_parse(typed, size):
    assert parse_size(typed) == size


@pytest.mark.parametrize("typed", [0, -1, 1.5, True, "", "GB", "0MB", "5 GBit", "1,5GB", "-1GB", [1]])
def test_refuse(typed):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(typed)


@pytest.mark.parametrize(("size", "text"), [(999, "999 B"), (2_200_000_000, "2.2 GB"), (999_999, "1.0 MB")])
def test_format(size, text):
    assert format_size(size) == text
