import base64
import html
import io
import json
import re
import shutil

import pytest
from PIL import Image

from support import reported
from support.checkpoints import f32, safetensors_file
from support.gguf_files import write_gguf
from support.git import commit
from support.tables import json_lines, parquet

pytestmark = pytest.mark.usefixtures("one_job")


def page(project, *arguments):
    """The report's fields, and the words that a reader sees."""
    fields = project.run("report", "--json", *arguments).json
    source = project.read(fields["output"]).decode()
    assert "<script" not in source
    return fields, " ".join(html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", source)).split())


@pytest.mark.slow
def test_a_model(project):
    reported.model(project)
    project.build()
    fields, words = page(project)
    assert (fields["verdict"], fields["not_shown"]) == ("passed", [])
    for expected in (
        "1,480 parameters in 8 tensors",
        "model.layers.*.mlp 768 model.embed 512 model.layers.*.attn 192",
        "<|user|>And of Italy?</s> <|assistant|>",
        "eval_loss dist/eval_results.json 0.52",
        "Goes to hf://acme/tiny-lm.",
        project.read("dist/SHA256SUMS").decode()[:64],
    ):
        assert expected in words


def test_a_text_dataset(project):
    reported.text(project)
    project.build()
    words = page(project)[1]
    assert "train 400 rows, 1 file" in words
    assert "stars 50.0%" in words
    counts = re.search(r"Rows by class good (\d+) bad (\d+) mixed (\d+)", words).groups()
    assert sum(map(int, counts)) == 400
    assert page(project)[1] == words


def test_only_the_start_of_a_large_split_is_read_and_the_page_says_so(project, monkeypatch):
    monkeypatch.setattr("releasebuild.report.datasets._MOST_ROWS", 10)
    project.write("dist/train.jsonl", json_lines({"text": "a" * n} for n in range(50)))
    project.spec(reported.SUMS)
    project.build()
    words = page(project)[1]
    assert "train 1 file" in words
    assert "The charts cover only 10 rows" in words


def test_loose_files_are_counted_by_folder(project):
    for number in range(9):
        project.write(f"dist/train/{'cat' if number % 3 else 'dog'}/{number}.jpg", b"no image")
    project.spec(reported.SUMS)
    project.build()
    assert "Rows by folder cat 6 dog 3" in page(project)[1]


@pytest.mark.slow
def test_a_failed_build_shows_its_findings_and_no_secret(project):
    reported.failing(project)
    project.build(exit=1)
    fields, words = page(project)
    assert fields["verdict"] == "failed"
    assert "dist/notes.txt: is empty" in words
    assert " ".join(project.run("rules", "--json").json["rules"]["empty-file"]["description"].split()) in words
    assert "user: my key is [secret]" in words
    assert reported.TOKEN[:12] not in project.read("report.html").decode()

    project.write("dist/train.jsonl", json_lines([{"text": "fine"}]))
    project.write("dist/notes.txt", "some")
    project.build()
    project.write("dist/notes.txt", "other")
    assert page(project)[0]["verdict"] == "out-of-date"


def test_before_any_build(project):
    reported.model(project)
    assert page(project, "--since", "v1")[0]["verdict"] == "out-of-date"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "gap"), [(reported.model, "The weights in dist"), (reported.text, "The rows of train in dist")]
)
def test_a_clone_without_the_files(project, release, gap):
    release(project)
    project.build()
    shutil.rmtree(project.root / "dist")
    fields, words = page(project)
    assert fields["verdict"] == "passed"
    assert [text for text in fields["not_shown"] if text.startswith(gap) and text in words]


def test_a_damaged_file_costs_only_its_part(project):
    project.write("dist/train.parquet", b"PAR1 cut")
    project.spec(reported.SUMS)
    project.build()
    assert "cannot be read as Parquet" in page(project)[0]["not_shown"][0]


@pytest.mark.slow
@pytest.mark.needs("git")
def test_changes_since_a_revision(project):
    reported.model(project)
    project.build()
    commit(project.root, "release.lock", "run", tag="v1")
    reported.model(project, loss=0.47, version="1.1")
    project.build()
    words = page(project, "--since", "v1")[1]
    assert "eval_loss 0.52 0.47" in words
    assert "config.json rope.theta 10000.0 1000000.0" in words


@pytest.mark.slow
def test_rows_that_changed(project):
    reported.text(project)
    project.build()
    shutil.copytree(project.root / "dist", project.root / "old")
    reported.text(project, extra="edited")
    project.build()
    assert "train 1 1 0" in page(project, "--since", "old", "--rows")[1]
    assert "need --since" in project.run("report", "--rows", exit=2).stderr
    shutil.rmtree(project.root / "dist")
    assert "The rows that changed: one version of" in page(project, "--since", "old", "--rows")[1]


@pytest.mark.slow
def test_the_page_is_no_input_and_replaces_no_other_file(project):
    project.write("mine.html", "<p>mine")
    project.spec('[steps.sums]\nuses = "sha256sums"\ninputs = "."\noutput = "SHA256SUMS"')
    project.build()
    page(project)
    page(project, "-o", "pages/other.html")
    assert project.build().ran == []
    assert "is not a report" in project.run("report", "-o", "mine.html", exit=1).stderr
    assert project.read("mine.html") == b"<p>mine"


@pytest.mark.slow
def test_the_page_stays_small(project):
    tensors = {f"part{number}.{'w' * 200}": f32(1) for number in range(5000)}
    project.write("dist/model.safetensors", safetensors_file(tensors))
    for split in range(20):
        rows = ({"label": f"class {n}", **dict.fromkeys("abcdefghijklm", '"' * 500)} for n in range(20))
        project.write(f"rows/data/part{split}-00000-of-00001.jsonl", json_lines(rows))
    project.spec(reported.SUMS + reported.SUMS.replace("dist", "rows").replace("steps.sums", "steps.rows"))
    project.build()
    assert "Only 12 splits are shown" in page(project)[1]
    assert len(project.read("report.html")) < 3_000_000


def built_page(project):
    project.spec(reported.SUMS)
    project.build()
    return page(project)


def test_gguf_and_onnx_are_not_taken_for_damaged_checkpoints(project):
    write_gguf(project.root / "dist/m.gguf", template="{{ messages[0].content }}{{ eos_token }}")
    project.write("dist/onnx/model.onnx", "a graph")
    fields, words = built_page(project)
    assert fields["not_shown"] == ["The weights in dist/onnx: the report cannot read onnx/model.onnx."]
    assert "What is the capital of France?[eos_token]" in words


def test_packed_weights_are_not_counted_as_parameters(project):
    project.write("dist/model.safetensors", safetensors_file({"up.qweight": f32(4), "up.scales": f32(1)}))
    words = built_page(project)[1]
    assert "5 stored values in 2 tensors" in words
    assert "Stored values by dtype" in words


def test_a_card_has_two_equal_scores_and_a_table_that_has_none(project):
    tables = "| Split | Rows |\n|-|-|\n| train | 40 |\n\n| Metric | Value |\n|-|-|\n| p | 0.9 |\n| r | 0.9 |\n"
    project.write("dist/README.md", tables)
    assert "Value p dist/README.md 0.9 r dist/README.md 0.9 Files" in built_page(project)[1]


def test_a_dataset_with_embeddings_chats_and_transparent_images(project):
    Image.new("RGBA", (8, 8)).save(clear := io.BytesIO(), "PNG")
    chats = [[{"content": "a" * length, "name": None, "role": "user"}] for length in (1, 5)]
    project.write("dist/train.parquet", parquet({"messages": chats, "image": [clear.getvalue()] * 2}))
    project.write("dist/embeddings.safetensors", safetensors_file({"vectors": f32(2, 4)}))
    words = built_page(project)[1]
    assert "Length of messages, in characters 7 median 7 11" in words
    assert "user: aaaaa" in words
    thumbnail = base64.b64decode(re.search(rb'jpeg;base64,([^"]*)', project.read("report.html"))[1])
    assert Image.open(io.BytesIO(thumbnail)).getpixel((0, 0)) == (255, 255, 255)


def test_a_column_of_a_few_texts_is_counted_and_numbers_have_no_length(project):
    lines = (f"{n * 1.5},{'gull' if n % 4 else 'albatross'}\n" for n in range(40))
    project.write("dist/birds.csv", "mass,species\n" + "".join(lines))
    words = built_page(project)[1]
    assert "Rows by species gull 30 albatross 10" in words
    assert "Length of" not in words


@pytest.mark.slow
def test_a_failed_build_does_not_show_its_base_as_a_released_model(project):
    reported.model(project)
    project.write("base/model.safetensors", safetensors_file({"w": f32(2)}))
    gate = '[steps.whole]\nuses = "model-check"\ninputs = "dist"\nbase_model = "base"\n'
    project.spec(project.read("release.toml").decode() + gate)
    project.build(exit=1)
    assert re.findall(r"Model (\w+) [\d,]+ param", page(project)[1]) == ["dist"]


@pytest.mark.slow
@pytest.mark.parametrize("odd", [{"n_samples": "many"}, {"columns": {"a": "int"}}, {"samples_per_category": {"a": 3}}])
def test_statistics_of_another_shape_are_ignored(project, odd):
    project.write("dist/train.jsonl", '{"a":1}\n')
    figures = {"n_shards": 1, "bytes": 8, "n_samples": 9} | odd
    project.write("dist/stats.json", json.dumps({"splits": {"train": figures}}))
    assert "train 1 row, 1 file" in built_page(project)[1]


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "mark"), [("delimiter: ';'", ";"), (r"sep: '\t'", "\t")])
def test_csv_is_split_where_the_card_says(project, setting, mark):
    project.write("dist/train.csv", f"a{mark}b\n1{mark}2\n")
    project.write("dist/README.md", f"---\nconfigs:\n- {{config_name: c, data_files: train.csv, {setting}}}\n---\n")
    assert "Sample rows a 1 b 2" in built_page(project)[1]


def test_a_secret_that_only_its_name_betrays(project):
    secret = json.dumps({"WANDB_API_KEY": "a1b2c3d4e5" * 4})
    for name, text in {"dist/train.jsonl": secret, "dist/config.json": secret, "old/config.json": "{}"}.items():
        project.write(name, text)
    built_page(project)
    for shown in (page(project, "--since", "old")[1], project.run("inspect", "dist/train.jsonl").stdout):
        assert "[secret]" in shown
        assert "a1b2c3d4e5" not in shown
