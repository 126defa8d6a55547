"""inference-check, with the real libraries. Most cases call its child's code here, since starting torch is slow."""

import json
import random
import re
import shutil
from collections import Counter
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers
from huggingface_hub import snapshot_download

from releasebuild.loaders import running
from releasebuild.loaders.protocol import Request
from support.inference import TEMPLATE, edit_json, findings, results, save_chat_model
from support.seed import SEED
from support.tiny_models import ARCHITECTURES, save_adapter, save_model, tiny_model

LLAMA = "LlamaForCausalLM"
DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def export(source, folder, dtype=torch.float32, edit=dict):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder)
    [path] = folder.glob("*.safetensors")
    tensors = edit(safetensors.torch.load(path.read_bytes()))
    tensors = {name: (t.to(dtype) if t.is_floating_point() else t).contiguous() for name, t in tensors.items()}
    safetensors.torch.save_file(tensors, path, {"format": "pt"})
    return folder


def swap_layers(tensors, rng):
    stacks = {m[1] for name in tensors if (m := re.match(r"(.*(?:layers?|blocks?|\bh)\.)1\.", name))}
    for stack in rng.sample(sorted(stacks), len(stacks)):
        pairs = [(name, name.replace(f"{stack}1.", f"{stack}0.")) for name in tensors if name.startswith(f"{stack}1.")]
        if pairs := [(a, b) for a, b in pairs if b in tensors and tensors[a].shape == tensors[b].shape]:
            return tensors | {a: tensors[b] for a, b in pairs} | {b: tensors[a] for a, b in pairs}
    return tensors


def transpose(tensors, rng):
    square = sorted(name for name, t in tensors.items() if t.dim() == 2 and t.shape[0] == t.shape[1])
    return tensors | {name: tensors[name].T for name in rng.sample(square, min(1, len(square)))}


def reorder_embedding(tensors, rng):
    names = [name for name, t in tensors.items() if t.dim() == 2 and len(t) == 48 and re.search("emb|wte|shared", name)]
    return tensors | {name: tensors[name][rng.sample(range(48), 48)] for name in sorted(names)[:1]}


def change_setting(pattern, factor):
    def change(folder, rng):
        text = (folder / "config.json").read_text()
        new = re.sub(rf'("{pattern}": )([\d.e-]+)', lambda m: f"{m[1]}{max(float(m[2]), 1e-6) * factor}", text)
        (folder / "config.json").write_text(new)

    return change


def reorder_tokens(folder, rng):
    if (path := folder / "tokenizer.json").exists():
        model = json.loads(path.read_text())["model"]
        a, b = rng.sample(sorted(model["vocab"])[4:], 2)
        edit_json(path, model=model | {"vocab": model["vocab"] | {a: model["vocab"][b], b: model["vocab"][a]}})


IN_WEIGHTS = {"swapped layers": swap_layers, "transposed": transpose, "reordered embedding": reorder_embedding}
IN_FILES = {
    "rope_theta": change_setting("rope_theta", 100),
    "epsilon": change_setting(r"\w*norm_eps\w*", 10),
    "reordered tokens": reorder_tokens,
}


@torch.no_grad()
def behaviour(folder):
    """In float32, on other ids than the step uses."""
    model = running.load(folder, Request())
    inputs = running.make_inputs(model, [range(5, 11), range(40, 34, -1)], seeded=False)
    vocabulary = (folder / "tokenizer.json").exists() and json.loads((folder / "tokenizer.json").read_text())["model"]
    return vocabulary, torch.cat([t.flatten() for ts in running.run(model, inputs).outputs.values() for t in ts])


@pytest.mark.slow
def test_it_catches_damage_and_passes_honest_casts(tmp_path):
    rng, tried, missed, alarms = random.Random(SEED), Counter(), [], []
    release = tmp_path / "release"
    for name in ARCHITECTURES:
        torch.manual_seed(SEED)
        save_model(name, reference := tmp_path / name)
        for dtype in DTYPES[1:]:
            found = results(export(reference, release, dtype), reference=reference)
            alarms += [(name, dtype, result.message) for result in found if result.name != "note"]
        words, outputs = behaviour(reference)
        for kind, damage in (IN_WEIGHTS | IN_FILES).items():
            export(
                reference,
                damaged := tmp_path / "damaged",
                edit=lambda all, kind=kind: IN_WEIGHTS.get(kind, lambda t, _: t)(all, rng),
            )
            if kind in IN_FILES:
                damage(damaged, rng)
            other_words, others = behaviour(damaged)
            if other_words == words and (others - outputs).abs().max() <= 1e-5 * outputs.abs().max():
                continue
            dtype = rng.choice(DTYPES)
            tried[dtype] += 1
            found = findings(export(damaged, release, dtype), reference=reference)
            assert None not in found, (name, kind)
            missed += [] if found else [(name, kind, dtype)]
    print(f"caught {tried.total() - len(missed)} of {tried.total()}; tried: {dict(tried)}; missed: {missed}")
    assert alarms == []
    assert tried.total() > 70
    assert len(missed) <= 0.05 * tried.total(), missed


def merge(base, adapter, folder, dtype, scale=1.0):
    model = peft.PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype), adapter
    )
    for module in model.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.scale_layer(scale)
    shutil.copytree(base, folder, dirs_exist_ok=True)
    model.merge_and_unload(safe_merge=True).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("kind", ["lora", "dora"])
def test_a_merge_is_compared_with_the_adapter_on_its_base(tmp_path, kind, dtype):
    torch.manual_seed(SEED)
    save_model(LLAMA, tmp_path / "full")
    base, adapter = export(tmp_path / "full", tmp_path / "base", dtype), tmp_path / "adapter"
    save_adapter(kind, tmp_path / "full", adapter)
    for scale, expected in ((1, []), (0.5, ["different-logits"]), (0, ["different-logits"])):
        merged = merge(base, adapter, tmp_path / "merged", dtype, scale)
        assert findings(merged, reference=adapter, base_model=base) == expected


def test_an_adapter_is_compared_with_an_adapter(tmp_path):
    save_model(LLAMA, base := tmp_path / "base")
    save_adapter("lora", base, adapter := tmp_path / "adapter")
    release = export(adapter, tmp_path / "release", torch.bfloat16)
    assert findings(release, reference=adapter, base_model=base) == []
    edit_json(release / "adapter_config.json", lora_alpha=4)
    [result] = results(release, reference=adapter, base_model=base)
    assert result.message.endswith("\nlora_alpha is 4, and 8 in the reference")
    assert results(release, reference=base)[0].hint == "set base_model"


def test_an_export_that_only_looks_different_passes(tmp_path):
    save_model(LLAMA, reference := tmp_path / "reference")
    model = transformers.AutoModelForCausalLM.from_pretrained(reference)
    model.resize_token_embeddings(64, mean_resizing=False)
    shutil.copytree(reference, padded := tmp_path / "padded", ignore=shutil.ignore_patterns("*.safetensors"))
    model.save_pretrained(padded, max_shard_size="4KB")
    assert findings(padded, reference=reference) == []
    assert findings(reference, reference=export(reference, tmp_path / "rounded", torch.bfloat16)) == []


def test_tolerance_replaces_the_measured_one(tmp_path):
    save_model(LLAMA, reference := tmp_path / "reference")
    release = export(reference, tmp_path / "release", torch.bfloat16)
    assert findings(release, reference=reference, tolerance=0) == ["different-logits"]
    edit_json(release / "config.json", rms_norm_eps=0.001)
    assert findings(release, reference=reference, tolerance=10) == []


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("trained_in", DTYPES[:2], ids=str)
def test_recorded_logits(tmp_path, dtype, trained_in):
    torch.manual_seed(SEED)
    model, ids = tiny_model(LLAMA).eval(), [[1, 7, 9, 30, 11], [4, 5]]
    model.save_pretrained(tmp_path / "trained")
    with torch.autocast("cpu", torch.bfloat16, enabled=trained_in == torch.bfloat16):
        record = {"input_ids": ids, "last_logits": [model(torch.tensor([row])).logits[0, -1].tolist() for row in ids]}
    assert findings(export(tmp_path / "trained", tmp_path / "release", dtype), expected=record) == []
    export(tmp_path / "trained", tmp_path / "release", dtype, lambda all: reorder_embedding(all, random.Random(0)))
    assert findings(tmp_path / "release", expected=record) == ["different-logits"]


@pytest.mark.parametrize(("dtype", "value"), [(torch.float32, torch.nan), (torch.float16, 60_000)], ids=str)
def test_outputs_must_be_finite_even_with_nothing_to_compare(tmp_path, dtype, value):
    save_model(LLAMA, tmp_path / "model")
    assert [result.message for result in results(tmp_path / "model")] == [
        "not compared: neither reference nor expected is set"
    ]
    export(
        tmp_path / "model",
        tmp_path / "bad",
        dtype,
        lambda all: all | {"model.norm.weight": torch.full([16], value + 0.0)},
    )
    assert findings(tmp_path / "bad") == ["different-logits"]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (None, "has no chat template"),
        (TEMPLATE.replace("assistant ", ""), "its chat template gives other ids"),
        ("{{ raise_exception('no') }}", "its chat template fails"),
    ],
)
def test_the_chat_template_is_compared(tmp_path, template, words):
    save_chat_model(reference := tmp_path / "reference")
    release = export(reference, tmp_path / "release")
    assert findings(release, reference=reference) == []
    path = release / "chat_template.jinja"
    path.write_text(template) if template else path.unlink()
    result = results(release, reference=reference)[0]
    assert (result.name, result.message[: len(words)]) == ("different-tokens", words)


def test_the_step_names_the_setting_that_differs(project):
    save_chat_model(project.root / "trained")
    export(project.root / "trained", project.root / "dist", torch.bfloat16)
    project.spec('[steps.behaves]\nuses = "inference-check"\ninputs = "dist"\nreference = "trained"')
    edit_json(project.root / "dist/config.json", rms_norm_eps=2e-05)
    [error] = project.build(exit=1).errors
    assert error.endswith("[different-logits]\nrms_norm_eps is 2e-05, and 1e-06 in the reference")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny", "microsoft/resnet-50"])
def test_an_honest_cast_of_a_published_model_passes(tmp_path, model):
    reference = Path(
        snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*")
    )
    export(reference, cast := tmp_path / "cast", torch.float16)
    found = results(cast, reference=reference, prompts=["What is the capital of France?"], max_new_tokens=16)
    shutil.rmtree(tmp_path)
    assert [result.name for result in found] == ["note"], found
