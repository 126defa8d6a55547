import contextlib
import io
import random

import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.labels import read_info, read_labels
from support.seed import SEED

LABELS = {"n01": "tench, Tinca tinca", "n02": "café"}
SPELLINGS = {
    "tsv": "n01\ttench, Tinca tinca\nn02\tcafé",
    "tsv from a spreadsheet": 'n01\t"tench, Tinca tinca"\t\nn02\tcafé\t\n\t\t\n',
    "csv": 'n01,"tench, Tinca tinca"\nn02,café\n',
    "spaces and blank lines": '\n n01 , "tench, Tinca tinca" \n\n  \nn02, café\n\n',
    "semicolons": "sep=;\nn01;tench, Tinca tinca\nn02;café\n",
    "title and header": 'My labels\n# from WordNet, 3.0\n\nID,Name\nn01,"tench, Tinca tinca"\nn02,café\n',
    "headed columns": "name\tcount\tsynset_id\ntench, Tinca tinca\t3\tn01\ncafé\t4\tn02\n",
    "empty first column": ";n01;tench, Tinca tinca\n;n02;café\n",
    "name first": "tench, Tinca tinca\tn01\ncafé\tn02\n",
    "a row twice": "n01\ttench, Tinca tinca\nn02\tcafé\nn02\tcafé\n",
    "id and names": "n01 tench, Tinca tinca\n\nn02 café\n",
    "list of objects": '[{"id": "n01", "name": "tench, Tinca tinca"}, {"id": "n02", "name": "café"}]',
    "flat json": '{"n01": "tench, Tinca tinca",\n"n02": "café"}',
    "synsets": '\n{"v": 2, "synsets": {"n01": {"name": "tench, Tinca tinca"}, "n02": {"name": "café"}, "n3": {}}}',
}
SAVES = {
    "utf-8": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_labels(spelling, save):
    assert read_labels(io.BytesIO(SAVES[save](SPELLINGS[spelling])), list(LABELS)) == LABELS


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize(
    "text",
    [
        "tench, Tinca tinca\ncafé\n",
        'class_name\n"tench, Tinca tinca"\n\ncafé',
        "n01 tench, Tinca tinca\nn02 café\n",
        'id,name\n0.0,"tench, Tinca tinca"\n1.0,café\n',
        '"id","name"\n"0","tench, Tinca tinca"\n"1","café"\n',
        "1 café\n0 tench, Tinca tinca\n",
        "tench, Tinca tinca\t0\ncafé\t1\n",
        '["tench, Tinca tinca", "café"]',
        '{"hidden_size": 8, "id2label": {"0": "tench, Tinca tinca", "1": "café"}}',
        '{"café": 1, "tench, Tinca tinca": 0}',
        '{"0": ["n01", "tench, Tinca tinca"], "1": ["n02", "café"]}',
    ],
)
def test_every_way_to_name_numbered_categories(text, save):
    labels = read_labels(io.BytesIO(SAVES[save](text)), ["0", "1"])
    assert (labels["0"], labels["1"]) == ("tench, Tinca tinca", "café")


@pytest.mark.parametrize(
    "names",
    [
        ["1 star", "2 stars"],
        ["#", "[UNK]"],
        ["[PAD]", "a"],
        ["label", "tag"],
        ["7", "10"],
        ["Apple", "Pepper,_bell", "Pepper,_hot"],
        ["2,4-D", "atrazine", "urea"],
        ["a;b", "c"],
        ["# 1", "a"],
    ],
)
def test_a_list_of_odd_names_is_taken_as_it_is(names):
    assert read_labels(io.BytesIO("\n".join(names).encode()), ["0", "1"]) == dict(zip("012", names, strict=False))


@pytest.mark.parametrize("content", [b"Not Found", b'// labels, "v2\n{"n01": "a"}', b'labels = ["a", "b", "c"]'])
def test_a_file_named_json_is_not_called_bad_csv(content):
    with pytest.raises(FormatError, match="not valid JSON"):
        read_labels(io.BytesIO(content), named_json=True)


@pytest.mark.parametrize("delimiter", [b"\t", b","])
def test_a_quoted_name_may_span_lines(delimiter):
    content = b'n1|"two\r\nlines"\r\nn2|one'.replace(b"|", delimiter)
    assert read_labels(io.BytesIO(content)) == {"n1": "two\nlines", "n2": "one"}


def test_stray_quotes_do_not_swallow_tsv_rows():
    assert read_labels(io.BytesIO(b'n1\t"open\nn2\t12"')) == {"n1": '"open', "n2": '12"'}


def test_quotes_inside_a_tsv_name_are_text():
    assert read_labels(io.BytesIO(b'n1\t"big" cat\nn2\t12" disc')) == {"n1": '"big" cat', "n2": '12" disc'}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"# nothing yet\n", "holds no labels"),
        (b"n01,a\nn02,tench, Tinca tinca\n", "3 columns on line 2"),
        (b"n01\ta\nn01\tb\n", "gives n01 two names"),
        (b'n01,"open', "not valid CSV on line 1"),
        (b'{"a":' * 100 + b"1" + b"}" * 100, "limit of 64 levels"),
        (b'{"n01": "a", "n01": "b"}', "twice"),
        (b'{"n01": ["a"]}', "not a string"),
        (b"['a', 'b']", "not valid JSON"),
        (b'["a",\n"b', "not valid JSON"),
        (b"[1, 2]", "not a string"),
        (b"{'n01': 'a'}", "not valid JSON"),
        (b'{"a":' * 100_000, "not valid JSON"),
        (b"n01\tcaf\xe9\n", "not UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(FormatError, match=cause):
        read_labels(io.BytesIO(content))


def test_a_table_without_names_is_not_taken_for_a_list():
    with pytest.raises(FormatError, match="holds no labels"):
        read_labels(io.BytesIO(b"id,name\n0,\n1,\n2,\n"), ["0", "1"])


def test_info_holds_only_what_json_can_write():
    assert read_info(io.BytesIO(b'\xef\xbb\xbf{"a": NaN, "b": [1e999, 0.5]}')) == {"a": None, "b": [None, 0.5]}


def test_fuzzed_labels_are_read_or_refused():
    rng = random.Random(SEED)
    for _ in range(1500):
        data = bytearray(rng.choice(list(SPELLINGS.values())).encode())
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.choice(b'\t\n\r",;{}[]\0 #a')
        with contextlib.suppress(FormatError):
            assert all(isinstance(name, str) and name for name in read_labels(io.BytesIO(data)).values())
