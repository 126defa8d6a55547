"""Sound models pass both gates. Of damaged ones the loader is the judge, loading real values as a user would."""

import json
import random
import re
import shutil
import warnings
from collections import Counter
from pathlib import Path

import diffusers
import peft
import pytest
import torch
import transformers

from support.checkpoints import use_step
from support.damage import DAMAGES
from support.load_check import findings
from support.seed import SEED
from support.tiny_models import ADAPTERS, ARCHITECTURES, save_adapter, save_model, tiny_pipeline

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests/data/models"
LOADING_CASES = sorted(path.parent.name for path in CASES.glob("*/case.json") if '"loads"' in path.read_text())
BASE = "LlamaForCausalLM"
SUBJECTS = [*ARCHITECTURES, "pipeline", *ADAPTERS]

pytestmark = pytest.mark.xdist_group("loaders")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    top = tmp_path_factory.mktemp("saved")
    torch.manual_seed(SEED)
    for name in ARCHITECTURES:
        save_model(name, top / name)
    tiny_pipeline().save_pretrained(top / "pipeline")
    for kind in ADAPTERS:
        save_adapter(kind, top / BASE, top / kind)
    for name in SUBJECTS:
        (top / name / "README.md").write_text("---\nlicense: mit\n---\n# Tiny\n\nA made-up release.\n")
    return top


def is_clean(cls, folder):
    _, info = cls.from_pretrained(folder, output_loading_info=True)
    return not any(info.values())


def has_vocabulary(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return len(tokenizer) > len(tokenizer.all_special_tokens) + 1


def loads_cleanly(name, folder, base):
    """Without an error or a weight out of place, and with the tokenizer and settings that the folder offers."""
    try:
        if name == "pipeline":
            pipeline = diffusers.DiffusionPipeline.from_pretrained(folder)
            models = {key: part for key, part in pipeline.components.items() if isinstance(part, torch.nn.Module)}
            return has_vocabulary(folder / "tokenizer") and all(is_clean(type(models[k]), folder / k) for k in models)
        if name in ADAPTERS:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*adapter keys")
                model = transformers.AutoModelForCausalLM.from_pretrained(base)
                return bool(peft.PeftModel.from_pretrained(model, folder, local_files_only=True))
        transformers.AutoConfig.from_pretrained(folder)
        if (folder / "generation_config.json").exists():
            transformers.GenerationConfig.from_pretrained(folder)
        if (folder / "preprocessor_config.json").exists():
            transformers.ViTImageProcessorPil.from_pretrained(folder)
        has_tokenizer = any(folder.glob("tokenizer*"))
        return is_clean(getattr(transformers, name), folder) and (not has_tokenizer or has_vocabulary(folder))
    except Exception:
        return False


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_sound_model_passes_init_and_both_gates(project, saved, name):
    shutil.copytree(saved / name, project.root / "model")
    project.run("init")
    run = project.build("--strict")
    assert 'uses = "model-check"' in project.read("release.toml").decode()
    assert run.warnings == []
    assert loads_cleanly(name, project.root / "dist/model", saved / BASE)
    assert findings(project.root / "dist/model", base_model=str(saved / BASE)) == []
    if name in ARCHITECTURES:
        assert "tensors against" not in json.dumps(run.json)


@pytest.mark.parametrize("case", LOADING_CASES)
def test_a_case_that_passes_loads(project, case):
    shutil.copytree(CASES / case / "project", project.root, dirs_exist_ok=True)
    if not (project.root / "release.toml").exists():
        project.run("init")
    project.build("--strict")
    assert is_clean(transformers.AutoModelForCausalLM, project.root / "dist/model")
    assert has_vocabulary(project.root / "dist/model")


def test_the_loader_judges_damaged_models(project, saved):
    use_step(project, "model-check")
    folder, tally, wrong = project.root / "src", Counter(), []
    for number, name in enumerate(SUBJECTS):
        # Every other kind, to save time. The next seed takes the rest.
        for kind, apply in list(DAMAGES.items())[(number + SEED) % 2 :: 2]:
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(saved / name, folder)
            if not apply(folder, random.Random(f"{SEED} {name} {kind}")):
                continue
            is_broken = not loads_cleanly(name, folder, saved / BASE)
            errors = project.build(exit=None).errors
            found = findings(folder, base_model=str(saved / BASE))
            if (errors and not is_broken) or bool(found) != is_broken:
                wrong.append((name, kind, "broken" if is_broken else "sound", errors, found))
            tally.update({"tried": 1, "broken": is_broken, "caught": bool(errors)})
            tally.update({f"{kind} broken": is_broken, f"{kind} caught": bool(errors)})
    print(dict(tally))
    assert wrong == []
    assert 0 < tally["broken"] < tally["tried"]
    # Within what another seed or version of the libraries may change.
    stated = re.search(r"`model-check` alone catches \d+ \((\d+)%\)", (ROOT / "docs/steps/model-check.md").read_text())
    assert abs(100 * tally["caught"] / tally["broken"] - int(stated[1])) < 6
