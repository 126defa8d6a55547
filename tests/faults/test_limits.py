"""Input beyond a limit is refused, by a process that has far less memory than the input asks for."""

import os
import resource
import sys
import tarfile
import zipfile
from functools import reduce

import pytest

from support.checkpoints import Raw, torch_zip, view
from support.shards import make_tar

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

CAP = 400 * 1024**2
HUGE = 4 * 1024**3


def refusal(project, *arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    process = project.spawn(*arguments, preexec_fn=cap, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})
    stderr = process.communicate()[1]
    assert process.returncode in (1, 2)
    assert "Traceback" not in stderr, stderr
    return stderr


def huge(project, name, head=b""):
    """It takes no room on disk."""
    os.truncate(project.write(name, head), HUGE)


def header(name, kind, size):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, size
    return info.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("name", "head", "command"),
    [
        ("release.toml", b"", ["build"]),
        ("SHA256SUMS", b"", ["verify", "SHA256SUMS"]),
        ("a.tar", header("manifest.json", tarfile.REGTYPE, HUGE // 2), ["verify", "a.tar"]),
        ("a.tar", header("long", tarfile.GNUTYPE_LONGNAME, HUGE // 2), ["inspect", "a.tar"]),
        ("a.tar", header("pax", tarfile.XHDTYPE, HUGE // 2), ["inspect", "a.tar"]),
        ("a.safetensors", (HUGE // 2).to_bytes(8, "little") + b"{", ["inspect", "a.safetensors"]),
        ("model.safetensors.index.json", b"{", ["inspect", "model.safetensors.index.json"]),
    ],
    ids=["spec", "checksum list", "manifest", "long name", "pax record", "safetensors header", "index"],
)
def test_a_huge_file(project, name, head, command):
    huge(project, name, head)
    stderr = refusal(project, *command)
    assert name in stderr
    assert "limit" in stderr


def test_a_huge_label_file(project):
    huge(project, "labels.tsv")
    project.write("a.tar", make_tar([("0.json", {"c": 1})]))
    project.spec('[steps.s]\nuses="webdataset-stats"\ninputs="a.tar"\ncategory="c"\nlabels="labels.tsv"\noutput="o"')
    assert "labels.tsv: is larger than" in refusal(project)


def test_variables_that_double(project):
    doubling = "".join(f'v{number} = "${{v{number - 1}}}${{v{number - 1}}}"\n' for number in range(1, 45))
    project.spec(f'[vars]\nv0 = "x"\n{doubling}[steps.s]\nuses = "copy"\ninputs = "${{v44}}"\noutput = "o"')
    assert "grows beyond the limit of 100,000 characters" in refusal(project)


@pytest.mark.parametrize(
    "value",
    [
        {"w": view(shape=(10**6, 10**6), strides=(0, 0))},
        Raw(b"N" * 20_000_000),
        reduce(lambda inner, _: {"deeper": inner}, range(100), view()),
    ],
    ids=["a tensor that repeats one value", "endless instructions", "deep nesting"],
)
def test_a_small_checkpoint_that_expands(project, value):
    project.write("a.pt", torch_zip(value, compression=zipfile.ZIP_DEFLATED))
    project.spec('[steps.s]\nuses = "torch-zip-convert"\ninputs = "a.pt"\noutput = "out"')
    stderr = refusal(project)
    assert "a.pt" in stderr
    assert "limit" in stderr
