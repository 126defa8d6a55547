"""In a clone that has only the small files, model-check judges a changed config by what the lock remembers."""

import json
import shutil

import pytest

from support.checkpoints import f32, write_sharded
from support.model_behaviour import OTHER_HEAD, QUANTISED, TUNED, base, chat, within
from support.model_folders import CONFIG, write

pytestmark = pytest.mark.usefixtures("one_job")


@pytest.fixture
def clone(project):
    tuned = chat(tensors=TUNED | OTHER_HEAD)
    write(
        project,
        tuned | within("earlier", chat(tensors=TUNED)) | {"a.gguf": {"template": "chatml"}} | base(chat()),
        "0.3",
    )
    project.build("--strict")
    project.write("whole.lock", project.read("release.lock"))
    shutil.copytree(project.root, project.root.with_name("whole"))
    for folder in (".releasebuild", "base"):
        shutil.rmtree(project.root / folder)
    for pattern in ("*.safetensors", "*.gguf", "tokenizer.json"):
        for path in list(project.root.rglob(pattern)):
            path.unlink()
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"hidden_size": 8}, "shape-mismatch"),
        ({"num_hidden_layers": 3}, "missing-layers"),
        ({"tie_word_embeddings": True}, "tied-but-different"),
        ({"pad_token_id": 5}, "unknown-token"),
        ({"model_type": "gpt2", "n_layer": 2}, "foreign-names"),
        (QUANTISED, "not-quantised"),
    ],
)
def test_a_config_that_no_longer_fits_is_stopped(clone, change, finding):
    clone.write("src/config.json", json.dumps(CONFIG | change))
    [error] = clone.build("--allow-missing", "--strict", exit=1).errors
    assert f"[{finding}]" in error
    assert clone.read("release.lock") == clone.read("whole.lock")


def test_a_config_that_fits_gives_the_lock_of_a_build_with_all_files(clone):
    whole = type(clone)(clone.root.with_name("whole"))
    for project in (clone, whole):
        project.write("src/config.json", json.dumps(CONFIG | {"use_cache": False}))
    assert clone.build("--allow-missing", "--strict").ran == whole.build("-B").ran == ["weights"]
    assert clone.read("release.lock") == whole.read("release.lock")


@pytest.mark.slow
def test_the_lock_stays_small_with_50_000_tensors(project):
    write(project, {}, finite=False)
    names = [
        f"model.layers.{layer}.experts.{n}.{part}.weight" for layer in range(50) for n in range(250) for part in "abcd"
    ]
    write_sharded(project, "src", [dict.fromkeys(names[at::7], f32(1)) for at in range(7)], metadata={})
    project.build()
    assert len(project.read("release.lock")) < 4000
