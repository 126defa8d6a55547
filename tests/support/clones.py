"""A release with a file above 16 MB, as `init` writes its spec, and a clone that has none of its data."""

import contextlib
import io
import json
import random
import shutil
from typing import NamedTuple

import numpy as np
from PIL import Image
from safetensors.numpy import save

from releasebuild.testing import Project
from support import hub, servers
from support.layouts import write
from support.proxy import Proxy
from support.releases import contents
from support.tables import parquet, tar

BIG = 16_000_000
CONFIGS = "configs:\n- config_name: default\n  description: a tpyo\n  data_files: data/*.parquet\n"


def _model():
    width, inner = 256, 5600
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 8, **sizes}
    layer = {
        **{f"self_attn.{name}_proj": (width, width) for name in "qkvo"},
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    shapes = {"model.embed_tokens": (8, width), "model.norm": (width,), "lm_head": (8, width)}
    shapes |= {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    draw = np.random.default_rng(0).random
    weights = save({f"{name}.weight": draw(shape, np.float32) for name, shape in shapes.items()}, {"format": "pt"})
    return {"run/config.json": json.dumps(config), "run/model.safetensors": weights, "run/eval.json": '{"f1": 0.5}'}


def _images():
    for seed in range(6):
        noise = Image.frombytes("RGB", (1000, 1000), random.Random(seed).randbytes(3_000_000))
        noise.save(file := io.BytesIO(), "PNG", compress_level=0)
        yield seed, file.getvalue()


def _tables():
    columns = {"blob": [random.Random(row).randbytes(1_000_000) for row in range(17)], "label": [0, 1] * 8 + [0]}
    return {"data/train-00000-of-00001.parquet": parquet(columns)}


def _shards():
    samples = ({f"{key}.png": image, f"{key}.cls": b"%d" % (key % 2)} for key, image in _images())
    return {"train/000.tar": tar({name: data for sample in samples for name, data in sample.items()})}


def _loose_files():
    return {f"images/{('cat', 'dog')[key % 2]}/{key}.png": image for key, image in _images()}


SOURCES = {"model": _model, "tables": _tables, "shards": _shards, "loose files": _loose_files}


class Destination(NamedTuple):
    to: str
    proxy: Proxy | None
    url: object
    """Takes a version."""
    alter: object
    """Changes a file of version 1.0.0, as someone with write access could."""


@contextlib.contextmanager
def destination(store, folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if store == "folder":
        to = f"{folder}/published/${{version}}"
        alter = lambda name, data: (folder / "published/1.0.0" / name).write_bytes(data)  # noqa: E731
        yield Destination(to, None, lambda version: to.replace("${version}", version), alter)
    elif store == "hub":
        with hub.running(monkeypatch) as server:

            def alter(name, data):
                server.repositories["acme/big"].files("v1.0.0")[name] = data

            yield Destination("hf://acme/big", server.proxy, "hf://acme/big@v{}".format, alter)
    else:
        with servers.minio(folder / "minio") as endpoint, servers.serve(proxy := Proxy(endpoint)) as front:
            for name, value in servers.s3_environment(front).items():
                monkeypatch.setenv(name, value)

            def alter(name, data):
                servers.s3_client(endpoint).put_object(Bucket=servers.BUCKET, Key=f"1.0.0/{name}", Body=data)

            yield Destination(f"s3://{servers.BUCKET}/${{version}}", proxy, f"s3://{servers.BUCKET}/{{}}".format, alter)


def publish_and_clone(project, kind, target, *, own_card):
    """Publishes version 1.0.0. Returns a clone with the spec, the lock and the card's source, and that one's name."""
    front_matter = f"---\nlicense: mit\n{CONFIGS * (kind == 'tables')}---\n"
    write(project, {**SOURCES[kind](), "LICENSE": "Ours.\n"})
    write(project, {"README.md": f"{front_matter}# Big\n\nA tpyo.\n"} if own_card else {})
    project.run("init", "--set", "version=1.0.0")
    spec, _, offered = project.read("release.toml").decode().partition("# [publish.copy]\n# ")
    project.write("release.toml", f"{spec}[publish.copy]\n{offered.splitlines()[0]}\nto = {json.dumps(target.to)}\n")
    card = "README.md" if own_card else "card.jinja"
    if not own_card:
        project.write(card, project.read(card) + b"\nA tpyo.\n")
    project.build("--strict")
    project.run("publish")
    clone = Project(project.root.with_name("clone"))
    write(clone, {name: project.read(name) for name in ("release.toml", "release.lock", card)})
    replace(clone, "release.toml", b'version = "1.0.0"', b'version = "1.0.1"')
    return clone, card


def replace(project, name, old, new):
    assert old in project.read(name)
    project.write(name, project.read(name).replace(old, new))


def fetched(project, url):
    folder = project.root.with_name("fetched")
    project.run("fetch", url, str(folder))
    files = contents(folder)
    shutil.rmtree(folder)
    return {name: data for name, data in files.items() if not name.startswith(".")}


def fix_the_card(project, kind, target, *, own_card):
    """The whole flow, with all that it promises."""
    clone, card = publish_and_clone(project, kind, target, own_card=own_card)
    old = fetched(project, target.url("1.0.0"))
    assert max(map(len, old.values())) > BIG

    replace(clone, card, b"tpyo", b"typo")
    if target.proxy:
        target.proxy.reset()
    assert "audit" in clone.build("--strict", "--from", "1.0.0").ran
    clone.run("publish", "--from", "1.0.0")
    assert not target.proxy or target.proxy.moved() < 1_000_000
    assert sum((clone.root / name).stat().st_size for name in clone.files()) < 1_000_000

    clone.run("verify", target.url("1.0.1"))
    new = fetched(project, target.url("1.0.1"))
    assert b"A typo." in new["README.md"]
    assert [name for name in sorted({*old, *new}) if old.get(name) != new.get(name)] == ["README.md", "SHA256SUMS"]
    assert fetched(project, target.url("1.0.0")) == old

    write(project, {name: clone.read(name) for name in ("release.toml", "release.lock", card)})
    project.build("--locked", "--strict")
    assert project.read("release.lock") == clone.read("release.lock")
