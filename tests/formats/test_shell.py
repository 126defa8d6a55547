import random

import pytest

from releasebuild.formats.text import shell
from support.packing import tool
from support.seed import SEED


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("a{x}b", "a%sb"),
        ("'a {x} b'", "a %s b"),
        ('"a {x} b"', "a %s b"),
        ('"it\'s \\" {x}"', "it's \" %s"),
        ("'\\'{x}", "\\%s"),
        ("\\'{x}", "'%s"),
        ("a${x}{y}{x}", "a{y}%s"),
    ],
)
def test_a_value_stays_text_whatever_quotes_surround_it(word, expected):
    rng = random.Random(SEED)
    values = ["plain", "$(echo run)", *("".join(rng.choices("a '\"\\$`;*\n{x}", k=8)) for _ in range(50))]
    script = "\n".join(shell.fill(f"printf '%s\\0' {word}", {"x": value}) for value in values)
    assert tool("sh", "-c", script).decode().split("\0")[:-1] == [expected % value for value in values]


def test_only_a_whole_word_is_guarded_against_a_leading_dash():
    assert shell.fill("cp {x} bucket/{x}", {"x": "-n"}) == "cp ./-n bucket/-n"
