"""`verify` on part of a release, and on a folder in which a loader would not read the release."""

import gzip

import pytest

from support.packing import tool
from support.releases import with_list

RELEASE = {
    "card.md": b"card",
    "unet/config.json": b"{}",
    "unet/manifest.json": b"[]",
    "unet2/a.gz": gzip.compress(b"a"),
}


def write(project, files):
    for name, data in with_list(files).items():
        project.write(f"d/{name}", data)


def verify(project, *args, exit=0):
    found = project.run("verify", "--json", *args, exit=exit).json
    return {key: found[key] for key in ("verified", "changed", "missing", "extra") if found[key]}


@pytest.mark.parametrize(
    ("path", "count"),
    [("d/unet", 2), ("d/unet/", 2), ("d/card.md", 1), ("d/unet/manifest.json", 1), ("d/unet2/a.gz", 1)],
)
def test_a_subfolder_or_a_file_is_held_to_the_list_above(project, path, count):
    write(project, RELEASE)
    inside = [name for name in RELEASE if f"d/{name}/".startswith(path.rstrip("/") + "/")]
    for name in RELEASE.keys() - inside:
        (project.root / "d" / name).unlink()
    assert verify(project, path, "--strict") == {"verified": count}
    project.write(f"d/{inside[0]}", gzip.compress(b"other"))
    assert verify(project, path, exit=1)["changed"] == inside[:1]


def test_from_inside_the_subfolder(project):
    write(project, RELEASE)
    project.write("d/unet/stray", "x")
    (project.root / "d/unet/config.json").unlink()
    found = verify(project, "-C", "d/unet", ".", exit=1)
    assert found == {"verified": 1, "missing": ["unet/config.json"], "extra": ["unet/stray"]}


def test_what_the_list_above_does_not_name_is_not_verified(project):
    write(project, RELEASE)
    project.write("d/other/file", "x")
    project.write("d/stray", "x")
    assert "has no SHA256SUMS" in project.run("verify", "d/other", exit=1).stderr
    assert "d/SHA256SUMS does not list it" in project.run("verify", "d/stray", exit=1).stderr


def test_a_sound_archive_that_is_not_the_listed_one_fails(project):
    project.spec('[steps.pack]\nuses = "tar-pack"\ninputs = "a"\noutput = "d/a.tar"')
    project.write("a", "1")
    project.build()
    project.write("d/SHA256SUMS", tool("sha256sum", "a.tar", cwd=project.root / "d"))
    assert verify(project, "d/a.tar") == {"verified": 1}
    project.write("a", "2")
    project.build()
    assert verify(project, "d/a.tar", exit=1) == {"changed": ["a.tar"]}


def test_ignore_missing_sums_up_what_it_skipped(project):
    write(project, {"kept": b"x"} | {f"part{number:03}": b"x" for number in range(100)})
    for path in project.root.glob("d/part*"):
        path.unlink()
    summary, verdict = project.run("verify", "d", "--ignore-missing").stdout.splitlines()
    assert summary.startswith("skipped 100 of 101 listed files: part000, ")
    assert verdict == "ok: 1 verified, 100 missing"
    assert "part099: missing" in project.run("verify", "d", "--ignore-missing", "-v").stdout


@pytest.mark.parametrize(
    ("listed", "extra", "fails"),
    [
        ("model.safetensors.index.json", "model.safetensors", True),
        ("model.safetensors.index.fp16.json", "model.fp16.safetensors", True),
        ("text/pytorch_model.bin", "text/model.safetensors", True),
        ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.safetensors.index.json", True),
        ("adapter_model.bin", "adapter_model.safetensors", True),
        ("config.json", "adapter_config.json", True),
        ("vocab.txt", "tokenizer.json", True),
        ("data/train-00000-of-00001.parquet", "data/train-00000-of-00002.parquet", True),
        ("model.safetensors", "model.safetensors.index.json", False),
        ("model.safetensors", "pytorch_model.bin", False),
        ("model.safetensors.index.json", "model.fp16.safetensors", False),
        ("model.safetensors.index.json", "old/model.safetensors", False),
        ("model.safetensors.index.json", "model-00003-of-00003.safetensors", False),
        ("data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet", False),
    ],
)
def test_an_extra_file_fails_if_a_loader_would_prefer_it(project, listed, extra, fails):
    write(project, {listed: b"x"})
    project.write(f"d/{extra}", "old")
    run = project.run("verify", "d", exit=int(fails))
    assert (f"{extra}: is not listed, and a loader would take it for {listed}" in run.stderr) == fails
