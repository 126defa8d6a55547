import hashlib
import json

import pytest

from releasebuild.testing import Project
from support.examples import SPECS, prepare
from support.rows import jsonl
from support.shards import COMPRESS, error, make_tar

pytestmark = pytest.mark.usefixtures("one_job")

ROWS = jsonl([{"id": 1}])


def spec(project, options="", output="dist/croissant.json"):
    about = 'name = "rows"\ndescription = "Some <rows>."\nlicense = "mit"'
    project.spec(f'[steps.a]\nuses = "croissant"\ninputs = "dist"\noutput = "{output}"\n{about}\n{options}')


def document(project):
    return json.loads(project.read("dist/croissant.json"))


def test_what_the_spec_states_and_the_digests(project):
    project.write("dist/train.jsonl", ROWS)
    project.write("dist/stats.json", '{\n"rows": 1\n}')
    rai = '{ data_limitations = "Few.", hasSyntheticData = false, wasDerivedFrom = ["a"], "rai:newField" = "x" }'
    spec(project, f'version = "1.0.0"\ncite_as = "@misc{{a}}"\nrai = {rai}')
    project.build("--strict")
    found = document(project)
    assert {key: value for key, value in found.items() if key not in ("@context", "distribution", "recordSet")} == {
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.1",
        "name": "rows",
        "description": "Some <rows>.",
        "license": "mit",
        "version": "1.0.0",
        "citeAs": "@misc{a}",
        "rai:dataLimitations": "Few.",
        "rai:hasSyntheticData": False,
        "prov:wasDerivedFrom": ["a"],
        "rai:newField": "x",
    }
    [file] = found["distribution"]
    assert (file["contentUrl"], file["sha256"]) == ("train.jsonl", hashlib.sha256(ROWS.encode()).hexdigest())


CONFIGS = "---\nconfigs:\n- {config_name: en, data_files: a.jsonl}\n- {config_name: de, data_files: b.jsonl}\n---\n"


@pytest.mark.parametrize(
    ("names", "options", "splits"),
    [
        ("val.jsonl train-1.jsonl train-2.jsonl", "", ["train", "validation"]),
        ("data/holdout-00000-of-00001.jsonl data/train-00000-of-00001.jsonl", "", ["holdout", "train"]),
        ("a.jsonl b.jsonl README.md", "", ["en/train", "de/train"]),
        ("train.jsonl hard.jsonl", 'splits = { easy = "train*", hard = "hard*" }', ["easy", "hard"]),
    ],
)
def test_each_split_is_a_record_set(project, names, options, splits):
    for name in names.split():
        project.write(f"dist/{name}", CONFIGS if name == "README.md" else ROWS)
    spec(project, options)
    project.build("--strict")
    assert [records["name"] for records in document(project)["recordSet"]] == splits


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"notes.txt": ""}, "no Parquet, JSON Lines, CSV or tar file"),
        ({"train.jsonl": ROWS, "extra.jsonl": ROWS}, "files in no split, or in several: extra.jsonl"),
        ({"train-0.jsonl": ROWS, "train-1.csv": "id\n2\n"}, "split train has files of different formats"),
        ({"train-0.csv": "a,b\n1,2\n", "train-1.csv": "a\n3\n"}, "dist/train-1.csv: has no column b"),
        ({"train.json": '[{"id": 1}]'}, "dist/train.json: is one JSON list"),
        ({"train.jsonl": ROWS + "{"}, "dist/train.jsonl: is not valid JSON"),
        ({"train.jsonl.zst": COMPRESS["zstd"](ROWS.encode())}, "mlcroissant cannot read"),
        ({"train.tar": make_tar([("a.txt", bytes(900))])[:800]}, "dist/train.tar: is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_not_load_is_refused(project, files, problem):
    for name, content in files.items():
        project.write(f"dist/{name}", content)
    spec(project)
    assert problem in error(project)


def test_mistakes_in_the_spec(project):
    project.write("dist/train.jsonl", ROWS)
    spec(project, output="meta/croissant.json")
    assert error(project) == "dist/train.jsonl: is outside the folder of the Croissant file"
    spec(project, 'rai = { dataBias = "x" }')
    assert "did you mean dataBiases?" in project.build(exit=2).stderr


@pytest.mark.slow
def test_a_new_version_needs_none_of_the_data(project, tmp_path):
    prepare(project, "chats")
    project.build("--strict")
    clone = Project(tmp_path / "clone")
    for name in ("release.lock", "takedowns.txt", "dist/stats.json"):
        clone.write(name, project.read(name))
    for each, flags in ((clone, ["--allow-missing"]), (project, [])):
        each.write("release.toml", (SPECS / "chats/release.toml").read_text().replace("1.0.0", "1.0.1"))
        each.write("card.md.jinja", (SPECS / "chats/card.md.jinja").read_text() + "\nA new sentence.\n")
        assert sorted(each.build("--strict", *flags).ran) == ["audit", "card", "croissant", "sums"]
    assert document(clone)["version"] == "1.0.1"
    assert clone.read("dist/SHA256SUMS") == project.read("dist/SHA256SUMS")
