"""Releases to write reports of. Each has markup where users' text goes."""

import io
import json
import random

from PIL import Image, ImageDraw

from support.checkpoints import f32, safetensors_file
from support.shards import wav
from support.tables import json_lines, parquet, tar

SCRIPT = "<script>alert(1)<"
TOKEN = "hf_" + "aB3dE6gH9j" * 3 + "kLmN"
CARD = "---\nlicense: mit\n---\n# A release\n"
SUMS = '[steps.sums]\nuses = "sha256sums"\ninputs = "dist"\noutput = "dist/SHA256SUMS"\n'
AUDIT = '[steps.audit]\nuses = "release-check"\ninputs = "dist"\n'
_STATS = '[steps.stats]\nuses = "{}"\ninputs = "{}"\ncategory = "label"\noutput = "stats.json"\n'
_TEMPLATE = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ eos_token }}\n{% endfor %}<|assistant|>"


def _spec(project, name, steps, version="1.0"):
    target = f'[publish.hub]\nfolder = "dist"\nto = "hf://acme/{name}"\n'
    project.spec(f'[release]\nname = "{name}"\nversion = "{version}"\n{steps}{SUMS}{target}')


def model(project, loss=0.52, version="1.0"):
    tensors = {"model.embed.weight": f32(64, 8, start=round(100 * loss)), "model.norm.weight": f32(8)}
    for layer in range(3):
        tensors |= {
            f"model.layers.{layer}.{name}.weight": f32(8, size) for name, size in (("attn.q", 8), ("mlp.up", 32))
        }
    project.write("run/model.safetensors", safetensors_file(tensors))
    project.write("run/config.json", json.dumps({"rope": {"theta": 1e4 if loss > 0.5 else 1e6}}))
    project.write("run/eval_results.json", json.dumps({"eval_loss": loss, f"{SCRIPT}/script>": 1}))
    project.write("run/tokenizer_config.json", json.dumps({"eos_token": "</s>", "chat_template": _TEMPLATE}))
    project.write("run/README.md", CARD)
    weights = '[steps.weights]\nuses = "safetensors-reshard"\ninputs = "run/*"\noutput = "dist"\n'
    _spec(project, "tiny-lm", weights + AUDIT, version)


def images(project):
    rng = random.Random(0)

    def sample(number):
        kind = rng.choices(["disc", "square", SCRIPT], [6, 3, 1])[0]
        image = Image.new("RGB", (160, 120), "#e8e2d4")
        draw, size = ImageDraw.Draw(image), rng.randrange(30, 100)
        (draw.ellipse if kind == "disc" else draw.rectangle)((20, 10, 20 + size, 10 + size), rng.randrange(1 << 24))
        image.save(data := io.BytesIO(), "PNG")
        members = {"png": data.getvalue(), "json": json.dumps({"label": kind}).encode(), "wav": wav(1600)}
        return {f"{number:04}.{suffix}": content for suffix, content in members.items()}

    for split, numbers in (("train", range(60)), ("test", range(60, 70))):
        project.write(f"dist/{split}/0.tar", tar({k: v for n in numbers for k, v in sample(n).items()}))
    project.write(f"dist/{SCRIPT}{'long' * 40}.md", "a file")
    _spec(project, "shapes", _STATS.format("webdataset-stats", "dist/*/*.tar"))


def text(project, extra=""):
    rng, words = random.Random(0), ["the", "film", "was", "slow", "bright", "long", "and", "very", "good"]
    for split, count in (("train", 400), ("test", 5)):
        texts = [" ".join(rng.choices(words, k=round(rng.lognormvariate(2.8, 0.5)))) for _ in range(count)]
        texts[0] = f"{SCRIPT}/script> {'x' * 300} {extra}"
        labels, notes = rng.choices(["good", "bad", "mixed"], [5, 3, 1], k=count), [None, 4] * count
        columns = {"text": texts, "label": labels, "stars": notes[:count]}
        project.write(f"dist/data/{split}-00000-of-00001.parquet", parquet(columns))
    project.write("dist/README.md", CARD)
    _spec(project, "reviews", _STATS.format("table-stats", "dist/data") + AUDIT)


def failing(project):
    """Its audit finds a token in a row."""
    rows = [{"messages": [{"content": f"my key is {TOKEN} {SCRIPT}", "role": "user"}]}]
    project.write("dist/train.jsonl", json_lines(rows))
    project.write("dist/README.md", CARD)
    project.write("dist/notes.txt", "")
    _spec(project, "chats", AUDIT)
    project.spec(project.read("release.toml").decode().replace('"sha256sums"', '"sha256sums"\nneeds = "audit"'))
