import gzip
import json
import re
import sys
import uuid

import pyarrow as pa
import pytest

from support.fuzz import mutations
from support.media import image, sentence, sound
from support.tables import CARD, configs, dataset_info, json_lines, parquet, tar

pytestmark = pytest.mark.usefixtures("one_job")


def build(project, files, options="", *, exit=0):
    for name, content in files.items():
        project.write(f"set/{name}", content)
    project.spec(f'[steps.rows]\nuses = "data-check"\ninputs = "set"\n{options}\n')
    return project.build(exit=exit)


def rules(messages):
    return [re.search(r"\[([a-z-]+)\]$", message.partition("\n")[0])[1] for message in messages]


def keys(message):
    return [line.partition("  #")[0] for line in message.splitlines()[1:] if not line.startswith("#")]


def texts(seeds, **more):
    return [
        {"text": sentence(seed), **{name: make(at) for name, make in more.items()}} for at, seed in enumerate(seeds)
    ]


MEDIA = {
    **{suffix: image(0, format) for suffix, format in {"jpg": "JPEG", "png": "PNG", "webp": "WEBP"}.items()},
    "gif": image(0, "GIF", frames=4),
    "tif": image(0, "TIFF", frames=2),
    "bmp": image(0, "BMP"),
    **{suffix: sound(0, suffix.upper(), samples=32_000) for suffix in ("wav", "flac", "ogg", "mp3", "aiff", "au")},
}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", MEDIA)
def test_a_cut_file_fails_and_a_whole_one_passes(project, suffix):
    whole = MEDIA[suffix]
    files = {f"whole.{suffix}": whole, f"cut.{suffix}": whole[: len(whole) * 4 // 5], f"page.{suffix}": "<html>404"}
    [error] = build(project, files, exit=1).errors
    assert (rules([error]), keys(error)) == (["undecodable-media"], [f"set/cut.{suffix}", f"set/page.{suffix}"])


@pytest.mark.parametrize(
    ("files", "key"),
    [
        ({"0.tar": tar({"a.png": image(0), "b.seg.PNG": image(1)[:99], "._b.png": b"x", "c/._d.png": b"x"})}, "b"),
        ({"a.parquet": parquet({"id": [1, 2], "x": [{"bytes": image(0)}, {"bytes": b"junk"}]})}, "row 2 (id 2)"),
        ({"a.parquet": parquet({"x": [[sound(0), sound(1)], None, [sound(2)[:99]]]})}, "row 3"),
        (
            {
                "a.parquet": parquet({"x": [b"junk"]}),
                "README.md": dataset_info(features=[{"name": "x", "dtype": "image"}]),
            },
            "row 1",
        ),
    ],
    ids=["shard", "image column", "list of sounds", "stated in the card"],
)
def test_media_are_decoded_wherever_they_are(project, files, key):
    [error] = build(project, files, exit=1).errors
    [line] = error.splitlines()[1:]
    assert key in line.partition(": ")[0]


def test_a_sound_without_samples_warns_but_two_common_rates_do_not(project):
    files = {f"{number}.wav": sound(number, rate=8000 * (1 + number % 2)) for number in range(8)}
    [warning] = build(project, files | {"silent.wav": sound(0, samples=0)}).warnings
    assert (rules([warning]), keys(warning)) == (["odd-media"], ["set/silent.wav"])


def test_a_json_document_names_a_missing_file(project):
    names = ["0.png", "./images/1.png", "images\\2.png", "3.jpeg", "https://example.org/4.png"]
    files = {f"images/{number}.png": image(number) for number in range(4)}
    [error] = build(project, files | {"notes.json": json.dumps({"all": [{"file": n} for n in names]})}, exit=1).errors
    assert error.endswith(
        "json.all[].file names 1 file that the release lacks [missing-file]\nset/notes.json  # 3.jpeg"
    )


def test_a_file_is_missing_if_most_rows_name_one_that_is_there(project):
    rows = json_lines({"page": f"{number // 9}.png", "box": number} for number in range(10))
    [error] = build(project, {"a.jsonl": rows, "0.png": image(0)}, exit=1).errors
    assert error.endswith("set/a.jsonl, row 10: 1.png")


def test_planted_questions_are_found_exactly_and_remove_takes_their_lines(project):
    questions = [sentence(f"q{number}", 9 + number) for number in range(10)]
    project.write("bench.jsonl", json_lines({"question": text} for text in questions))
    rows = texts(range(200), id=int)
    for at, question in enumerate(questions):
        rows[at * 7]["text"] = "Solve: " + question.upper().replace(" ", " \n ")
        rows[at * 7 + 1]["text"] += " " + " ".join(question.split()[:-1][:12])
    [error] = build(project, {"a.jsonl": json_lines(rows)}, 'benchmarks = "bench.jsonl"', exit=1).errors
    assert re.findall(r"\(id (\d+)\)", error) == [str(at * 7) for at in range(10)]

    project.write("remove.txt", error.partition("\n")[2])
    project.spec("""
        [steps.pack]
        uses = "parquet-pack"
        inputs = "set"
        remove = "remove.txt"
        output = "packed"
        [steps.rows]
        uses = "data-check"
        inputs = "@pack"
        benchmarks = "bench.jsonl"
    """)
    assert "read 190 rows" in project.build().stderr


def test_benchmarks_are_found_in_samples(project):
    project.write("bench.txt", sentence("q"))
    project.write("more/test.txt", sentence("r"))
    project.write("more/README.md", sentence("s"))
    shard = tar({"a.txt": b"fine", "b.json": json.dumps({"n": 1, "turns": [sentence("q")]}).encode()})
    files = {"0.tar": shard, "c.txt": f"See:\n{sentence('r')}", "d.txt": sentence("s")}
    assert keys(build(project, files, 'benchmarks = ["bench.txt", "more"]', exit=1).errors[0]) == ["b", "set/c.txt"]


def test_benchmarks_are_found_in_text_members_of_any_name(project):
    project.write("bench.txt", sentence("q"))
    shard = tar({"a.png": image(0), "a.caption": b"fine", "b.png": image(1), "b.caption": sentence("q").encode()})
    assert keys(build(project, {"0.tar": shard}, 'benchmarks = "bench.txt"', exit=1).errors[0]) == ["b"]


def test_benchmark_texts_that_are_too_short_are_counted(project):
    project.write("bench.txt", f"{sentence('q')}\n\nWho wrote the play Hamlet?\n")
    run = build(project, {"a.txt": "Who wrote the play Hamlet?"}, 'benchmarks = "bench.txt"')
    assert "bench.txt: not searched for: 1 text of 3 to 7 words" in run.stderr


def test_compressed_plain_text_is_listed_as_not_read(project):
    assert "not read: set/b.txt.gz" in build(project, {"a.txt": "x", "b.txt.gz": gzip.compress(b"x")}).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "make"),
    [
        ("id", lambda n: n % 2),
        ("example_id", lambda n: f"x{n * 7919 % 1000}"),
        ("n", int),
        ("split", lambda n: "train" if n < 30 else "test"),
        ("name", lambda n: str(uuid.UUID(int=n * 7919))),
        ("meta", lambda n: {"id": n}),
    ],
)
def test_a_leak_is_found_whatever_the_ids_case_and_spacing(project, column, make):
    rows = texts([*range(30), 3, 4, 40, 41], **{column: make})
    rows[30]["text"] = f" {rows[30]['text'].upper()}\n"
    for at, row in ((4, "Ça  va"), (31, "çA\u00a0VA")):
        rows[at]["text"] += row
    [warning] = build(project, {"train.jsonl": json_lines(rows[:30]), "test.jsonl": json_lines(rows[30:])}).warnings
    assert "rows of the split test are also in train: 2 of 4 (50.0%) [leaked-rows]" in warning
    assert re.findall(r"test.jsonl, row (\d+)", warning) == ["1", "2"]


def test_it_says_which_tables_it_does_not_compare(project):
    files = {"train.jsonl": json_lines(texts([0, 1])), "preview.jsonl": json_lines(texts([0]))}
    run = build(project, files)
    assert (run.warnings, "in no split, so not compared: set/preview.jsonl" in run.stderr) == ([], True)


@pytest.mark.parametrize(("repeats", "found"), [(2, []), (3, ["repeated-rows"])])
def test_one_percent_of_repeats_is_tolerated(project, repeats, found):
    files = {"0.jsonl": json_lines(texts(range(200 - repeats))), "1.jsonl": json_lines(texts(range(repeats)))}
    assert rules(build(project, files).warnings) == found


def shard_of(seeds, start=0):
    members = {}
    for at, seed in enumerate(seeds, start):
        members[f"{at}.png"] = image(seed)
        members[f"{at}.json"] = json.dumps({"id": at, "file": f"{at}.png", "label": 1}).encode()
    return tar(members)


@pytest.mark.parametrize(
    ("files", "options", "key"),
    [
        ({"train/0.tar": shard_of([0, 1, 2]), "test/0.tar": shard_of([3, 1], 7)}, "", "8"),
        ({"a.tar": shard_of([0, 1, 2]), "b.tar": shard_of([3, 1], 7)}, 'splits = { fit = "a*", held = "b*" }', "8"),
        ({"a.tar": shard_of([0, 1, 2]), "b.tar": shard_of([3, 1], 7), "README.md": configs(x="a*", y="b*")}, "", "8"),
        ({"Train/a.png": image(0), "Train/b.png": image(1), "Test/c.png": image(1)}, "", "set/Test/c.png"),
        ({"seg_train/a.png": image(0), "seg_train/b.png": image(1), "test/c.png": image(1)}, "", "set/test/c.png"),
    ],
    ids=["folders", "option", "card", "loose files", "a name like that of masks"],
)
def test_samples_leak_too_and_need_no_pyarrow(project, monkeypatch, files, options, key):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    [warning] = build(project, files, options).warnings
    assert (rules([warning]), keys(warning)) == (["leaked-rows"], [key])


def talk(*roles):
    return [{"role": role, "content": sentence(f"{roles}{at}")} for at, role in enumerate(roles)]


ORDINARY = {
    "numbers and categories": dict.fromkeys(
        ("train.csv", "test.csv"), "age,job\n" + "30,Some college no degree\n40,clerk\n" * 20
    ),
    "answers to choose from": {"a.csv": "age,job\n" + "30,Self employed in my own firm\n30,Администратор\n" * 20},
    "one split in two formats": {
        "train.jsonl": json_lines(texts(range(3))),
        "train.parquet": parquet(pa.Table.from_pylist(texts(range(3)))),
    },
    "the former names of images": {
        "a.parquet": parquet({"image": [{"bytes": image(n), "path": f"{n}.png"} for n in range(3)]}),
        **{f"examples/{n}.png": image(n) for n in range(2)},
    },
    "roles outside a conversation": {"a.jsonl": json_lines([{"cast": [{"role": "Model", "name": n} for n in "AB"]}])},
    "wavelengths as columns": {"a.csv": ",".join(f"{400 + 2.2 * n:.1f}" for n in range(9)) + "\n" + "1," * 8 + "1\n"},
    "one question about many images": {"a.jsonl": json_lines(texts([0] * 30, image=lambda n: f"{n}.png"))},
    "questions that share an image": {"a.jsonl": json_lines(texts([0, 1, 2] * 10, image_id=lambda n: n // 3))},
    "one text with several ratings": {"a.jsonl": json_lines(texts([0, 0, 1, 1], rating=lambda n: n % 2))},
    "a split of all rows": {
        "README.md": configs(train="a*", test="b*", whole="*.jsonl"),
        "a.jsonl": json_lines(texts([0])),
        "b.jsonl": json_lines(texts([1])),
    },
    "a test split without labels": {"train.csv": "n,label\n1,0\n", "test.csv": "n,label\n2,\n"},
    "splits that number their files alike": {
        **{f"{split}/{n}.png": image(f"{split}{n}") for split in ("train", "test") for n in range(20)},
        **{
            f"{split}/labels.csv": "file,n\n" + "".join(f"{n}.png,1\n" for n in range(20))
            for split in ("train", "test")
        },
    },
    "equal masks": {
        f"{kind}/{n}.png": image(n if kind == "images" else 9) for n in range(3) for kind in ("images", "masks")
    },
    "tools": {"a.jsonl": json_lines([{"messages": talk("system", "user", "assistant", "tool", "tool", "assistant")}])},
    "preferences": {"a.jsonl": json_lines([{"prompt": talk("user"), "chosen": talk("assistant")}])},
    "prompts with answers": {"a.jsonl": json_lines([{"messages": talk("user"), "ground_truth": 4}])},
    "years as columns": {"a.csv": "country,2019,2020\nPeru,1,2\nChad,3,4\n"},
    "questions as columns": {"a.csv": "How old are you this year?,What do you like best about it?\n30,a b c d e\n"},
    "cells of several lines": {"a.csv": 'id,text\n1,"Dear all\nthanks, Sam"\n2,b\n'},
    "names of files elsewhere": {"a.csv": "file\na.csv\nb.csv\nc.csv\n"},
    "a sound that only FFmpeg reads": {"a.m4a": b"\0\0\0\x20ftypM4A " + bytes(40)},
    "bytes that are no media": {"a.parquet": parquet({"x": [b"a", b"b", b"BM"]})},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_data_raises_no_alarm(project, name):
    assert build(project, ORDINARY[name]).warnings == []


CHATS = [talk("user", "assistant"), talk("user", "assistant", "assistant"), talk("user", "assistant", "user")]


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": json_lines({"messages": chat} for chat in CHATS)},
        {
            "a.json": json.dumps(
                [{"turns": [{"from": {"user": "human"}.get(m["role"], "gpt")} for m in c]} for c in CHATS]
            )
        },
        {"a.parquet": parquet({"messages": pa.array(list(map(json.dumps, CHATS)), pa.json_())})},
        {"a.tar": tar({f"{n}.json": json.dumps({"messages": chat}).encode() for n, chat in enumerate(CHATS)})},
    ],
    ids=["roles", "ShareGPT", "JSON column", "shard"],
)
def test_each_bad_conversation_is_named(project, files):
    [warning] = build(project, files).warnings
    assert re.findall(r"row (\d): (.*)", warning) == [("2", "one role twice"), ("3", "no answer")]


def test_a_blank_message_is_no_answer_unless_it_calls_a_tool(project):
    blank = {"role": "assistant", "content": " "}
    chats = [talk("user", "assistant"), [*talk("user"), blank]]
    files = {"a.jsonl": json_lines({"messages": chat} for chat in chats), "stats.json": "{}", "classes.txt": "a\n"}
    run = build(project, files)
    assert re.findall(r"row (\d): (.*)", run.warnings[0]) == [("2", "no answer")]
    assert "read 2 rows in 3 files" in run.stderr
    blank["tool_calls"] = [{"name": "search"}]
    assert build(project, {"a.jsonl": json_lines({"messages": chat} for chat in chats)}).warnings == []


def test_a_system_message_is_no_answer(project):
    chats = [talk("user", "assistant", "system"), talk("user", "system"), talk("system")]
    [warning] = build(project, {"a.jsonl": json_lines({"messages": chat} for chat in chats)}).warnings
    assert re.findall(r"row (\d): (.*)", warning) == [("2", "no answer"), ("3", "no answer")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tsv", "".join(f"{sentence(n)}\t{sentence(-n - 1, 8)}\n" for n in range(9)), "header looks like data"),
        ("a.csv", "".join(f"q{n},{'ab'[n % 2]}\n" for n in range(9)), "header looks like data"),
        ("a.tsv", 'a\tb\n"Well\tx\none\ty\n12"\tz\nlast\tw\n', "a stray quote has joined rows"),
        ("a.csv", 'id,text\n1,"Well\n2,two\n3,a disc of 12"\n4,four\n', "a stray quote has joined rows"),
    ],
)
def test_a_suspect_table(project, name, content, cause):
    [warning] = build(project, {name: content}).warnings
    assert cause in warning


def test_files_that_cannot_be_read_are_reported_together(project):
    files = {"a.jsonl": '{"a": 1}\n{"a', "b.tar": tar({"a.txt": bytes(2000)})[:1000], "c.jsonl": '{"a": 1}'}
    assert [error.partition(":")[0] for error in build(project, files, exit=1).errors] == ["set/a.jsonl", "set/b.tar"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("depth", [600, 985, 5000])
def test_deep_nesting_never_crashes_it(project, name, depth):
    assert "Traceback" not in build(project, {name: '{"a":' * depth + '"x"' + "}" * depth}, exit=None).stderr


def test_it_fails_if_there_is_nothing_to_read(project):
    assert "no data among the inputs" in build(project, {"a.zip": "x", "README.md": CARD}, exit=1).errors[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "whole"),
    [
        ("parquet", parquet({"id": [1, 2], "x": [{"bytes": image(0)}, None], "m": [talk("user")] * 2})),
        ("jsonl", json_lines([{"id": 1, "messages": [{"role": "user"}], "f": "1.jsonl"}] * 2)),
        ("json", json.dumps({"a": [{"role": "user"}, 1.5, {"f": "1.json"}]}).encode()),
        ("csv", b'id,text\n1,"a\n2,b"\n3,1.csv\n'),
        ("tar", shard_of([0])[:3500]),
        ("jpg", MEDIA["jpg"]),
        ("wav", sound(0, samples=20)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_never_crash_it(project, suffix, whole):
    files = {f"{number}.{suffix}": data for number, data in enumerate([whole, *mutations(whole, 60)])}
    assert "Traceback" not in build(project, files, exit=None).stderr


BOTH = """
    ruleset = "0.3"
    [steps.stats]
    uses = "table-stats"
    inputs = "set"
    category = "label"
    output = "stats.json"
    [steps.rows]
    uses = "data-check"
    inputs = "set"
"""


def test_a_fix_to_the_cards_text_needs_no_data_but_a_fix_to_its_configs_does(project):
    def card(text, **info):
        return dataset_info(description=text, **info) + text

    project.spec(BOTH)
    project.write("set/README.md", card("A tpyo"))
    project.write("set/train.csv", "label,empty\ncat,\ndog\n")
    first, stats = project.build(), project.read("stats.json")
    assert sorted(rules(first.warnings)) == ["empty-column", "short-row"]
    project.run("clean")
    (project.root / "set/train.csv").unlink()

    project.write("set/README.md", card("A typo"))
    second = project.build("--allow-missing")
    assert (sorted(second.ran), sorted(second.warnings)) == (["rows", "stats"], sorted(first.warnings))
    assert project.read("stats.json") == stats

    project.write("set/README.md", card("A typo", splits=[{"name": "train", "num_examples": 9}]))
    assert "set/train.csv" in project.build("--allow-missing", exit=1).stderr


def test_a_failure_is_not_forgotten_after_a_fix_to_the_card(project):
    project.spec(BOTH)
    project.write("set/train.csv", 'label\n"cut')
    for text in ("one", "two"):
        project.write("set/README.md", CARD.format("") + text)
        assert project.build("-k", exit=1).statuses == {"stats": "failed", "rows": "failed"}
