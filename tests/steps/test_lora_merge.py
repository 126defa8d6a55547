"""`lora-merge` without torch: its arithmetic, its files and its refusals. `tests/peers` has PEFT's verdict."""

import json
import os
import signal
import subprocess
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import releasebuild as rb
from releasebuild.checkpoints import shards
from releasebuild.formats.weights.tensors import updating
from support.checkpoints import failure, load_tensors, notes, safetensors_file, use_step, write_sharded
from support.lora import (
    ADAPTER,
    BASE,
    CONFIG,
    EMBEDDING,
    SETTINGS,
    A,
    B,
    Q,
    stored,
    whole,
    write_dora_in_three_shards,
    write_pair,
)
from support.seed import SEED
from support.toys import until

pytestmark = pytest.mark.usefixtures("one_job")

MERGED = stored(BASE | {f"{Q}.weight": BASE[f"{Q}.weight"] + 2 * ADAPTER[B] @ ADAPTER[A]})


def test_the_delta_is_added_and_every_other_tensor_is_kept(project):
    write_pair(project, base_model_id="acme/base")
    assert project.build().warnings == []
    assert load_tensors(project.root / "out") == MERGED
    assert project.files("out") == ["README.md", "config.json", "model.safetensors", "reshard_manifest.json"]
    assert project.read("out/config.json") == project.read("base/config.json")
    assert b"base_model: acme/base\n" in project.read("out/README.md")
    manifest = json.loads(project.read("out/reshard_manifest.json"))
    assert manifest["spec"]["base_model"] == "acme/base"
    assert [*manifest["source_file_sha256"]] == [
        "adapter_config.json",
        "adapter_model.safetensors",
        "model.safetensors",
    ]


def test_a_change_of_either_side_merges_again(project):
    write_pair(project)
    project.build()
    assert project.build().ran == []
    for change in ({"settings": {"lora_alpha": 8}}, {"adapter": {A: -ADAPTER[A]}}, {"base": {"extra": whole(1)}}):
        write_pair(project, **change)
        assert project.build().ran == ["weights"]
        assert load_tensors(project.root / "out") != MERGED


def test_the_base_may_be_a_step_and_the_options_of_resharding_apply(project):
    write_pair(project, base_model="@base", dtype="bf16", drop=["mtp.*"], max_shard_size=200)
    spec = '[steps.base]\nuses = "safetensors-reshard"\ninputs = "base"\noutput = "work/base"\nmax_shard_size = 240\n'
    project.write("release.toml", project.read("release.toml").decode() + spec)
    project.build()
    merged = rb.read_weights(project.root / "out")
    assert sorted(merged) == [EMBEDDING, f"{Q}.weight"]
    assert merged[f"{Q}.weight"].numpy().astype("f4").tobytes() == MERGED[f"{Q}.weight"].data
    assert json.loads(project.read("out/config.json"))["dtype"] == "bfloat16"
    assert "model-00002-of-00002.safetensors" in project.files("out")


def test_untying_and_resizing_reach_the_config_and_the_index(project):
    grown = {EMBEDDING: whole(7, 4), "lm_head.weight": -whole(7, 4)}
    write_pair(project, grown, {"modules_to_save": ["lm_head"]}, always_index=True, dtype="fp32")
    (project.root / "base/model.safetensors").unlink()
    write_sharded(project, "base", [stored(BASE)], metadata={"total_parameters": 48})
    project.build()
    assert load_tensors(project.root / "out") == MERGED | stored(grown)
    changed = {"vocab_size": 7, "tie_word_embeddings": False, "dtype": "float32"}
    assert json.loads(project.read("out/config.json")) == CONFIG | changed
    assert json.loads(project.read("out/model.safetensors.index.json"))["metadata"]["total_parameters"] == 84


@pytest.mark.parametrize("options", [{"sidecars": False}, {"base_model": "base/model.safetensors"}])
def test_a_change_that_reaches_no_config_warns(project, options):
    grown = {EMBEDDING: whole(7, 4), "lm_head.weight": -whole(7, 4)}
    write_pair(project, grown, {"modules_to_save": ["lm_head"]}, **options)
    untied, resized = project.build().warnings
    assert "needs tie_word_embeddings = false, but no config.json is written" in untied
    assert "needs vocab_size = 7" in resized


def test_it_rounds_once(project):
    """In bf16 the delta alone would round to 2**-8, and 1 + 2**-8 back to 1."""
    one = np.ones((1, 1), "f4")
    base = {f"{Q}.weight": one.astype(ml_dtypes.bfloat16)}
    write_pair(project, {A: one, B: one * (2**-8 + 2**-18)}, {"r": 1, "lora_alpha": 1}, base)
    project.build()
    assert rb.read_weights(project.root / "out")[f"{Q}.weight"].numpy().item() == 1 + 2**-7


@pytest.mark.parametrize("rank", [1, 2, 16, 17, 512, 2000])
def test_products_on_the_grid_are_exact(rank):
    rng = np.random.default_rng(SEED)
    vectors = rng.uniform(0.9, 1, (2, rank)) * 10.0 ** rng.integers(-20, 20, (2, 1))
    left, right = rounded = updating._on_a_grid(vectors, rank)
    assert Fraction(left @ right) == sum(Fraction(x) * Fraction(y) for x, y in zip(left, right, strict=True))
    np.testing.assert_allclose(rounded, vectors, rtol=2**-20)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("transposed", [False, True])
def test_dora_and_tokens_across_blocks(project, monkeypatch, transposed, dtype):
    monkeypatch.setattr(updating, "BLOCK_ELEMENTS", 9)
    magnitude, rows = whole(6) + 5, whole(2, 4)
    adapter = {f"{Q}.lora_magnitude_vector": magnitude, "model.embed_tokens.token_adapter.trainable_tokens_delta": rows}
    settings = {"use_dora": True, "fan_in_fan_out": transposed, "trainable_token_indices": [4, 1]}
    turn = np.transpose if transposed else np.asarray
    write_pair(project, adapter, settings, {f"{Q}.weight": turn(BASE[f"{Q}.weight"]).astype(dtype)}, {"auto_map": {}})
    project.build()
    merged, total = rb.read_weights(project.root / "out"), BASE[f"{Q}.weight"] + 2.0 * ADAPTER[B] @ ADAPTER[A]
    expected = total.astype("f8") * (magnitude / np.linalg.norm(total.astype("f8"), axis=1))[:, None]
    np.testing.assert_allclose(turn(merged[f"{Q}.weight"].numpy()), expected.astype(dtype), rtol=1e-15)
    assert merged[EMBEDDING].numpy().tolist() == np.vstack([BASE[EMBEDDING], rows])[[0, 6, 2, 3, 5]].tolist()


@pytest.mark.slow
def test_the_bytes_do_not_depend_on_the_blas_kernel_or_the_number_of_jobs(project):
    write_dora_in_three_shards(project)
    results = set()
    for jobs, kernel in enumerate(("Prescott", "Sandybridge", "Haswell"), 1):
        command = [sys.executable, "-m", "releasebuild", "-B", "-j", str(jobs)]
        subprocess.run(command, cwd=project.root, env=os.environ | {"OPENBLAS_CORETYPE": kernel}, check=True)
        results.add(project.read("out/reshard_manifest.json"))
    assert len(results) == 1


@pytest.mark.slow
def test_finished_shards_are_not_merged_again(project, monkeypatch):
    read_back, written = shards._read_back, []

    def interrupt_the_third(task, item, *rest):
        written.append(item["path"])
        if len(written) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            until(task.progress)  # raises once the build has seen the signal
        read_back(task, item, *rest)

    monkeypatch.setattr(shards, "_read_back", interrupt_the_third)
    write_dora_in_three_shards(project)
    # A shard is remembered under the digests of its sources, so those must be known before the interruption.
    sums = '[steps.sums]\nuses = "sha256sums"\ninputs = ["base", "src"]\noutput = "SHA256SUMS"\n'
    project.write("release.toml", f'{project.read("release.toml").decode()}needs = ["sums"]\n{sums}')
    project.build(exit=130)
    project.build()
    assert written == [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3, 3)]


def carried(project, base, adapter):
    """Whose each file of the merged model is."""
    write_pair(project, card=False)
    for folder, names in {"base": base, "src": adapter}.items():
        for name in names:
            project.write(f"{folder}/{name}", names[name] if isinstance(names, dict) else folder)
    project.build()
    names = set(project.files("out")) - {"config.json", "model.safetensors", "reshard_manifest.json"}
    return {name: project.read(f"out/{name}").decode() for name in names}


def test_the_adapters_tokenizer_and_generation_config_win_whole(project):
    base = ["tokenizer.json", "vocab.json", "special_tokens_map.json", "generation_config.json", "chat_template.jinja"]
    adapter = ["tokenizer.json", "tokenizer_config.json", "generation_config.json"]
    assert carried(project, base, adapter) == {**dict.fromkeys(adapter, "src"), "chat_template.jinja": "base"}


def test_a_template_in_the_adapters_tokenizer_config_is_not_hidden_by_the_bases_file(project):
    adapter = {"tokenizer_config.json": '{"chat_template": "x"}'}
    base = ["tokenizer.json", "chat_template.jinja", "additional_chat_templates/tools.jinja"]
    assert carried(project, base, adapter) == {**adapter, "tokenizer.json": "base"}


def test_what_describes_only_one_side_stays_behind(project):
    base = ["README.md", "SHA256SUMS", "eval_results.json", "model.gguf", "onnx/model.onnx", "onnx/model.onnx_data"]
    adapter = {"README.md": "\ufeff---\r\nlibrary_name: peft\r\n---\r\n", "config.json": "{}", "SHA256SUMS": ""}
    adapter |= {"training_args.bin": "", "checkpoint-5/adapter_model.safetensors": "", "NOTICE": "src"}
    assert carried(project, [*base, "LICENSE"], adapter) == {"LICENSE": "base", "NOTICE": "src"}
    assert json.loads(project.read("out/config.json")) == CONFIG


def test_a_card_of_the_users_own_is_carried(project):
    assert carried(project, ["README.md"], ["README.md"]) == {"README.md": "src"}


def test_source_picks_one_of_several_adapters(project):
    write_pair(project)
    (project.root / "src/tuned").mkdir()
    for name in ("adapter_model.safetensors", "adapter_config.json"):
        project.write(f"src/tuned/{name}", project.read(f"src/{name}"))
    project.write("src/adapter_config.json", json.dumps(SETTINGS | {"lora_alpha": 1}))
    project.write("src/tokenizer.json", "{}")
    assert "needs one adapter" in failure(project)
    use_step(project, "lora-merge", base_model="base", source=["tuned/"])
    assert "changes 1 tensor" in notes(project.build())
    assert load_tensors(project.root / "out") == MERGED
    assert "tokenizer.json" in project.files("out")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_adapter_config_as_windows_saves_it(project, encoding):
    write_pair(project)
    project.write("src/adapter_config.json", json.dumps(SETTINGS, indent=2).replace("\n", "\r\n").encode(encoding))
    project.build()
    assert load_tensors(project.root / "out") == MERGED


def test_a_base_with_more_layers_warns(project):
    write_pair(project, base={"model.layers.1.q_proj.weight": whole(6, 4)})
    [warning] = project.build().warnings
    assert "has no LoRA for modules that its config targets: model.layers.1.q_proj" in warning


TOKENS = "model.embed_tokens.token_adapter.trainable_tokens_delta"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"adapter": {"model.layers.9.q_proj.lora_A.weight": whole(2, 4)}}, "match no tensor of the base"),
        ({"adapter": {f"{Q}.lora_E": whole(2, 1)}}, "match no tensor of the base"),
        ({"adapter": {"score.weight": whole(2, 4)}}, "A new head, such as a classifier"),
        ({"adapter": {"layers.0.q_proj.lora_A.weight": whole(2, 4)}}, "match no tensor of the base"),
        ({"adapter": {B: None}}, "has A for model.layers.0.q_proj, but its config needs A, B"),
        ({"adapter": {B: whole(6, 2) * np.float32("nan")}}, "adapter_model.safetensors: holds NaN or infinity"),
        ({"adapter": {f"{Q}.lora_magnitude_vector": whole(6)}}, "but its config needs A, B"),
        ({"adapter": {f"{Q}.lora_magnitude_vector": whole(5)}, "settings": {"use_dora": True}}, "does not fit"),
        ({"adapter": {"mtp.norm.weight": whole(5)}}, "gives mtp.norm.weight the shape [5], not [4]"),
        ({"adapter": {f"{Q}.lora_B.bias": whole(6)}, "base": {f"{Q}.bias": whole(6)}}, "lora_B.bias for"),
        ({"adapter": {TOKENS: whole(1, 4)}}, "trainable tokens for model.embed_tokens that its config does not"),
        ({"adapter": {TOKENS: whole(1, 4)}, "settings": {"trainable_token_indices": [5]}}, "trains token 5"),
        ({"adapter": {TOKENS: whole(1, 4)}, "settings": {"trainable_token_indices": [1, 2]}}, "does not fit"),
        ({"adapter": {EMBEDDING: whole(7, 4)}, "settings": {"modules_to_save": ["embed_tokens"]}}, "only a part"),
        ({"settings": {"use_dora": True}}, "needs A, B, magnitude"),
        ({"settings": {"r": 3}}, "but its rank is 3"),
        ({"settings": {"target_modules": ["v_proj"]}}, "which its config does not target"),
        ({"settings": {"exclude_modules": ".*q_proj"}}, "which its config does not target"),
        ({"settings": {"layers_to_transform": 1}}, "which its config does not target"),
        ({"settings": {"peft_type": "IA3"}}, 'cannot merge peft_type = "IA3"'),
        ({"settings": {"init_lora_weights": "loftq"}}, "path_initial_model_for_weight_conversion"),
        ({"settings": {"alora_invocation_tokens": [1]}}, "cannot merge alora_invocation_tokens"),
        ({"settings": {"use_something_new": True}}, "cannot merge use_something_new"),
        ({"settings": {"lora_alpha": "4"}}, "adapter_config.json: has a setting that PEFT could not use"),
        ({"settings": {"alpha_pattern": {"(": 1}}}, "adapter_config.json: has a setting that PEFT could not use"),
        ({"settings": {"lora_alpha": float("nan")}}, "adapter_config.json: has a setting that PEFT could not use"),
        ({"base": {f"{Q}.weight": whole(4, 6)}}, "does not fit the base"),
        ({"base": {f"{Q}.weight": whole(6, 4).astype("u1")}}, "which is quantised: it is U8"),
        ({"base": {f"{Q}.weight": np.full((6, 4), 65504, "f2")}, "settings": {"lora_alpha": 99}}, "become infinite"),
        ({"config": {"quantization_config": {"bits": 4}}}, "base/config.json: describes a quantised model"),
        ({"base_model": "src"}, "base_model must be one model"),
        ({"base_model": "base/config.json"}, "it holds no weights"),
        ({"inputs": "base"}, "the inputs hold no adapter_model.safetensors"),
        ({"inputs": "src/adapter_model.safetensors"}, "has no adapter_config.json beside it"),
    ],
)
def test_refusal(project, changes, cause):
    write_pair(project, **changes)
    assert cause in failure(project)
    assert not (project.root / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("src/value_head.safetensors", safetensors_file(stored({"w": whole(1)})), "holds weights beside the adapter"),
        ("src/model.safetensors", safetensors_file(stored(BASE)), "holds weights beside the adapter"),
        ("src/adapter_config.json", "{", "is not a JSON object"),
        ("base/config.json", "[]", "is not a JSON object"),
        ("src/adapter_model.safetensors", safetensors_file(stored(ADAPTER)), "match no tensor of the base"),
        ("src/adapter_model.safetensors", safetensors_file({}), "holds no tensors"),
    ],
)
def test_refused_file(project, name, content, cause):
    write_pair(project)
    project.write(name, content)
    message = failure(project)
    assert name in message
    assert cause in message
