"""What `fetch` and `verify` accept is what the real loaders load."""

import pytest
import torch
import transformers

from releasebuild.conventions.precedence import shadowing
from support.downloads import clone, downloaded, write_spec

MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2"


def test_a_hub_model_without_a_list_is_verified_and_loads(project):
    # The repository also holds the model in several other formats, ten times the size in all.
    wanted = [word for pattern in ("*.json", "*.txt", "/*.safetensors") for word in ("--include", pattern)]
    assert "verified by the repository's digests" in project.run("fetch", MINILM, "got", *wanted).stdout
    folder = project.root / "got"
    model, info = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"]
    sentences = ["A dog barks.", "The puppy is barking.", "Interest rates rose."]
    batch = transformers.AutoTokenizer.from_pretrained(folder)(sentences, padding=True, return_tensors="pt")
    with torch.no_grad():
        vectors = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
    _, alike, unlike = torch.cosine_similarity(vectors[:1], vectors)
    assert alike > 0.6 > 0.2 > unlike

    project.write("got/config.json", project.read("got/config.json").replace(b"384", b"385"))
    assert "holds other bytes as config.json" in project.run("fetch", MINILM, "got", *wanted, exit=1).stderr
    assert project.run("fetch", MINILM, "got", "--force", "--json", *wanted).json["downloaded"] == ["config.json"]


@pytest.mark.parametrize("variant", [None, "fp16"])
@pytest.mark.parametrize(("listed_size", "extra_size"), [("1KB", "1GB"), ("1GB", "1KB")])
def test_an_extra_file_is_an_error_just_if_transformers_takes_it(tmp_path, listed_size, extra_size, variant):
    config = transformers.BertConfig(
        vocab_size=32, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    listed, extra = transformers.BertModel(config), transformers.BertModel(config)
    listed.save_pretrained(tmp_path / "release", max_shard_size=listed_size, variant=variant)
    extra.save_pretrained(tmp_path / "extra", max_shard_size=extra_size, variant=variant)
    names = [path.name for path in (tmp_path / "release").iterdir()]
    strays = [path.rename(tmp_path / "release" / path.name).name for path in (tmp_path / "extra").glob("model*")]
    loaded = transformers.BertModel.from_pretrained(tmp_path / "release", variant=variant)
    assert bool(shadowing(names, strays)) == torch.equal(loaded.pooler.dense.weight, extra.pooler.dense.weight)


def test_a_hub_model_is_downloaded_at_its_pinned_commit_and_loads(project):
    write_spec(project, MINILM, 'include = ["/*.json", "/*.txt", "/*.safetensors"]')
    project.build()
    _, info = transformers.AutoModel.from_pretrained(project.root / "base", output_loading_info=True)
    assert not info["missing_keys"]
    assert transformers.AutoTokenizer.from_pretrained(project.root / "base").tokenize("A dog") == ["a", "dog"]
    project.check("--remote")
    clone(project).build("--locked")

    config = project.read("base/config.json")
    write_spec(project, f"{MINILM}/config.json")
    project.build()
    assert downloaded(project) == {"config.json": config}
