"""The rules of release-check. Each row has a rule, the sound files, and what differs when they are broken."""

import gzip
import hashlib
import string

from support.containers import onnx_model, zipped
from support.rule_examples import example
from support.tables import CARD, configs, data_file, shard_of, tar

ROWS = data_file("a.jsonl")
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20) + b"IEND\xaeB`\x82"
NUMBERS = {"README.md": configs(train="*.tar"), "0.tar": shard_of({"n": 1}), "1.tar": shard_of({"n": 2})}
CHAT = {"README.md": CARD.format("tags: [conversational]\n"), "tokenizer_config.json": "{}", "chat_template.jinja": "x"}
TWO_CONFIGS = {
    "README.md": CARD.format("configs: [{config_name: a, data_files: a.*}, {config_name: b, data_files: b.*}]\n"),
    "a.jsonl": ROWS,
    "b.jsonl": data_file("b.jsonl"),
}
OLD_INFOS = '{"acme--a": {"splits": {"train": {"num_examples": 2}}}}'

CASES = [
    ("no-readme", {"LICENSE": "MIT"}, {"README.md": None}),
    ("no-license", {}, {"README.md": "# Title"}),
    ("required-file", {"NOTICE": "x"}, {"NOTICE": None}),
    ("forbidden-file", {}, {"debug.log": "x"}),
    ("training-state", {"optimizer.py": "x"}, {"trainer_state.json": "{}"}),
    ("pickle", {}, {"model.pkl": "x"}),
    ("secret-file", {".env.example": "A="}, {".env": "A=1"}),
    ("missing-shard", {f"0{number}-of-03.bin": "x" for number in (1, 2, 3)}, {"02-of-03.bin": None}),
    ("mixed-exports", {"01-of-01.bin": "x"}, {"01-of-02.bin": "x", "02-of-02.bin": "x"}),
    ("too-large", {"a": "x" * 100}, {"a": "x" * 101}),
    ("empty-file", {"__init__.py": ""}, {"notes": ""}),
    ("case-collision", {"a": "x"}, {"A": "x"}),
    ("crowded-folder", {"a/0": "x"}, {f"a/{number}": "x" for number in range(10_001)}),
    ("credential", {"a.py": "hf_" + "x" * 34}, {"a.py": "hf_" + string.ascii_letters[:34]}),
    ("lfs-pointer", {"a": "x"}, {"a": "version https://git-lfs.github.com/spec/v1\n"}),
    ("invalid-json", {"a.json": "{}"}, {"a.json": "{"}),
    ("truncated", {"a.gz": gzip.compress(ROWS)}, {"a.gz": gzip.compress(ROWS)[:-1]}),
    ("no-end-marker", {"a.tar": tar({"a.txt": b"x"})}, {"a.tar": tar({"a.txt": b"x"})[:1024]}),
    ("misnamed", {"a.gz": gzip.compress(ROWS)}, {"a.gz": ROWS}),
    # The header of this zstd stream asks for a window of 1 GiB.
    ("unchecked", {}, {"a.zst": b"\x28\xb5\x2f\xfd\x00\xa0\x09\x00\x00x"}),
    ("stale-checksums", {"a": "x", "MD5SUMS": f"{hashlib.md5(b'x').hexdigest()}  a\n"}, {"a": "y"}),
    ("front-matter", {}, {"README.md": CARD.format("title: a: b\n")}),
    ("unseen-license", {}, {"README.md": "---\nlicense: MIT\n---\n"}),
    ("base-model", {"README.md": CARD.format("base_model: a/b\n")}, {"README.md": CARD.format("base_model: /a/b\n")}),
    ("data-files", {"README.md": configs(train="a.jsonl"), "a.jsonl": ROWS}, {"a.jsonl": None}),
    ("unused-pattern", {"README.md": configs(train="a*"), "a.jsonl": ROWS}, {"README.md": configs(train=["a*", "b*"])}),
    ("mistaken-for-data", {"a.jsonl": ROWS}, {"eval.py": "x"}),
    ("loaded-twice", {"train/a.jsonl": ROWS}, {"train/train_b/0.jsonl": data_file("b.jsonl")}),
    ("missing-media", {"metadata.csv": "file_name\na.png\n", "a.png": PNG}, {"metadata.csv": "file_name\nb.png\n"}),
    ("equal-shards", {"a.jsonl": ROWS, "b.jsonl": data_file("b.jsonl")}, {"b.jsonl": ROWS}),
    ("missing-external-data", {"a.onnx": onnx_model("a.data", 4), "a.data": bytes(16)}, {"a.data": None}),
    ("junk-members", {"a.zip": zipped({"a": "x"})}, {"a.zip": zipped({"a": "x", "__MACOSX/._a": "x"})}),
    ("model-index", {}, {"README.md": CARD.format("model-index: [{name: a}]\n")}),
    ("card-placeholders", {}, {"README.md": CARD.format("") + "[More Information Needed]"}),
    ("no-chat-template", CHAT, {"chat_template.jinja": None}),
    ("unloadable-name", {"data/a-00000-of-00001.jsonl": ROWS}, {"data/a-b-00000-of-00001.jsonl": data_file("b.jsonl")}),
    ("mixed-formats", TWO_CONFIGS, {"b.jsonl": None, "b.csv": data_file("b.csv")}),
    ("stale-dataset-infos", {"a.jsonl": ROWS, "dataset_infos.json": OLD_INFOS}, {"a.jsonl": ROWS * 2}),
    ("unloadable-samples", NUMBERS, {"1.tar": shard_of({"n": "a"})}),
    ("altered-samples", NUMBERS, {"1.tar": shard_of({"n": 0.5})}),
]
OPTIONS = {
    "required-file": 'require = "NOTICE"',
    "forbidden-file": 'forbid = "*.log"',
    "too-large": "max_file_size = 100",
}


def _example(rule, sound, changes):
    @example("release-check", rule)
    def write(project, broken):
        for name, content in ({"README.md": CARD.format("")} | sound | (changes if broken else {})).items():
            if content is not None:
                project.write(f"dist/{name}", content)
        project.spec(f'[steps.audit]\nuses = "release-check"\ninputs = "dist"\n{OPTIONS.get(rule, "")}')

    return write


globals().update({case[0]: _example(*case) for case in CASES})
