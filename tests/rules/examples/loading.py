"""The rules of load-check and inference-check."""

from support.rule_examples import example


def _model(project, step, options=""):
    from support.inference import save_chat_model

    save_chat_model(project.root / "dist")
    save_chat_model(project.root / "trained")
    project.spec(f'[steps.gate]\nuses = "{step}"\ninputs = "dist"\n{options}')
    return project.root / "dist"


@example("load-check", "missing-weights", peers=True)
@example("load-check", "unexpected-weights", peers=True)
@example("load-check", "mismatched-weights", peers=True)
def weights(project, broken):
    from safetensors.numpy import load, save

    tensors = load((_model(project, "load-check") / "model.safetensors").read_bytes())
    if broken:
        tensors["norm.scale"] = tensors.pop("model.norm.weight")
        tensors["lm_head.weight"] = tensors["lm_head.weight"][1:]
    project.write("dist/model.safetensors", save(tensors, {"format": "pt"}))


@example("load-check", "load-error", peers=True)
def unreadable(project, broken):
    project.write("dist/train.jsonl", '{"text": "a"}\n' + ('{"te' if broken else ""))
    project.spec('[steps.gate]\nuses = "load-check"\ninputs = "dist"')


@example("load-check", "missing-vocabulary", peers=True)
def no_vocabulary(project, broken):
    folder = _model(project, "load-check")
    if broken:
        (folder / "tokenizer.json").unlink()
        project.write("dist/tokenizer_config.json", '{"tokenizer_class": "BertTokenizer"}')


@example("inference-check", "different-tokens", peers=True)
@example("inference-check", "different-logits", peers=True)
@example("inference-check", "never-stops", peers=True)
def behaviour(project, broken):
    from support.inference import TEMPLATE, edit_json

    folder = _model(project, "inference-check", 'reference = "trained"')
    if broken:
        project.write("dist/chat_template.jinja", f"w1 {TEMPLATE}")
        edit_json(folder / "config.json", rms_norm_eps=0.01)
        edit_json(folder / "generation_config.json", eos_token_id=2)
