"""The rules of the steps for shards. Each row has a rule, the step's options, the sound files, and what breaks them."""

import tarfile

from support.images import JPEG
from support.rule_examples import example
from support.shards import COMPRESS, labelled_shard, make_tar, wav


def tar(*names):
    return make_tar([(name, b"1") for name in names])


def in_two(codec):
    return COMPRESS[codec](SHARD[:1024]) + COMPRESS[codec](SHARD[1024:])


def member(rule, name, sound, broken):
    return rule, "check_members = true", {"0.tar": make_tar([(name, sound)])}, {"0.tar": make_tar([(name, broken)])}


def archive(rule, broken):
    return rule, "", {"0.tar": SHARD}, {"0.tar": broken}


SHARD = tar("a.jpg", "a.cls", "b.jpg", "b.cls")
CONTENTS = [
    ("cut-image", "a.jpg", JPEG, JPEG[:-9]),
    ("not-an-image", "a.jpg", JPEG, b"<html>Not Found</html>"),
    ("cut-sound", "a.wav", wav(), wav()[:-2]),
    ("not-a-sound", "a.mp3", b"ID3", b"<!DOCTYPE html>"),
    ("invalid-json", "a.json", b"{}", b"{"),
    ("undecodable", "a.cls", b"7", b"cat"),
]
ARCHIVES = [
    archive("wrong-suffix", COMPRESS["gzip"](SHARD)),
    archive("no-end-marker", SHARD[:4096]),
    archive("trailing-data", SHARD + b"signature"),
    archive("empty-shard", tar()),
    archive("skipped-member", make_tar([("a.jpg", b"1"), ("b.jpg", {tarfile.SYMTYPE})])),
    archive("duplicate-member", tar("a.jpg", "a.jpg")),
]
STATISTICS = [
    archive("cut-sample", SHARD[:3072]),
    archive("hidden-file", tar("x/._a.jpg", "x/a.jpg")),
    archive("members-apart", tar("a.jpg", "b.jpg", "a.cls")),
    archive("repeated-key", tar("a.jpg", "b.jpg", "a.jpg")),
    ("several-streams", "", {"0.tgz": COMPRESS["gzip"](SHARD)}, {"0.tgz": in_two("gzip")}),
    ("zstd-frames", "", {"0.tar.zst": COMPRESS["zstd"](SHARD)}, {"0.tar.zst": in_two("zstd")}),
    ("cut-shard", "", {"0.tar": SHARD, "1.tar": SHARD}, {"1.tar": SHARD[:1024]}),
    ("missing-metadata", 'category_member = "cls"', {"0.tar": SHARD}, {"1.tar": tar("c.jpg")}),
    (
        "shared-id",
        'category = "synset_id"\nobject = "obj_id"',
        {"train/0.tar": labelled_shard("n1/a"), "val/0.tar": labelled_shard("n2/b")},
        {"val/0.tar": labelled_shard("n2/a")},
    ),
    member("empty-member", "a.bin", b"1", b""),
    *(member(*each) for each in CONTENTS),
]
TWO = {"a.txt": "1", "b.txt": "2"}
REMOVE = 'remove = "remove.txt"'
ROWS = '{"file": "a", "n": 1}\n{"file": "b", "n": %s}\n'
PACKING = [
    ("no-class", "classes = true", {"cat/1.txt": "", "dog/1.txt": ""}, {"1.txt": ""}),
    ("class-case", "classes = true", {"train/Cat/1.txt": "", "train/dog/1.txt": ""}, {"val/cat/1.txt": ""}),
    ("mixed-extensions", "", TWO, {"c.bin": ""}),
    ("mixed-columns", 'table = "rows"\nkey = "file"', {**TWO, "../rows": ROWS % 2}, {"../rows": ROWS % 0.5}),
    ("not-removed", REMOVE, {**TWO, "../remove.txt": "a.txt"}, {"../remove.txt": "a.txt, b.txt"}),
    ("nothing-removed", REMOVE, {**TWO, "../remove.txt": "a.txt"}, {"../remove.txt": "c.txt"}),
    *((rule, "", {name: sound}, {name: broken}) for rule, name, sound, broken in CONTENTS),
]
ROW = {"a.jsonl": '{"id": 1, "text": "a"}\n{"id": 2, "text": "b"}\n'}
KEYED = f'key = "id"\n{REMOVE}'
PARQUET = [
    ("missing-column", "", ROW, {"b.csv": "id,body\n3,c\n"}),
    ("suspect-header", "", {"a.csv": "id,text\n1,a\n"}, {"a.csv": "My rows,\nid,text\n1,a\n"}),
    ("repeated-key", 'key = "id"', ROW, {"b.csv": "id,text\n2,c\n"}),
    ("not-removed", KEYED, {**ROW, "../remove.txt": "1"}, {"../remove.txt": "1, 2"}),
    ("nothing-removed", KEYED, {**ROW, "../remove.txt": "1"}, {"../remove.txt": "3"}),
    ("unknown-digest", REMOVE, {**ROW, "../remove.txt": ""}, {"../remove.txt": "ab" * 16}),
]


def make(gate, rule, options, sound, changes):
    @example(gate, rule)
    def write(project, broken):
        project.spec(f'[steps.a]\nuses = "{gate}"\ninputs = "data"\noutput = "out"\n{options}')
        for name, content in (sound | changes if broken else sound).items():
            project.write(f"data/{name}", content)

    return write


for gate, cases in {
    "tar-index": ARCHIVES,
    "webdataset-stats": ARCHIVES + STATISTICS,
    "webdataset-pack": PACKING,
    "parquet-pack": PARQUET,
}.items():
    globals().update({f"{gate} {case[0]}": make(gate, *case) for case in cases})


@example("croissant", "taken-for-data")
def croissant_beside_rows(project, broken):
    project.write("data/rows.jsonl" if broken else "data/train.jsonl", ROW["a.jsonl"])
    options = 'name = "a"\ndescription = "Rows."\nlicense = "mit"\noutput = "data/croissant.json"'
    project.spec(f'[steps.a]\nuses = "croissant"\ninputs = "data/*.jsonl"\n{options}')
