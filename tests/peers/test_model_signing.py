"""A signed release, published and fetched, against the real `model_signing verify`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from model_signing import verifying

from support.releases import AWKWARD, FIRST, build, publish

PLUGIN = Path(__file__).parents[2] / "plugins/releasebuild-sign"
MANUAL = (PLUGIN / "README.md").read_text().partition("## model-sign")[2]
MAKE_KEYS, STEP, VERIFY = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)

pytestmark = pytest.mark.needs("openssl")


def download(project, curve="P-256", step=STEP):
    subprocess.run(["sh", "-ec", MAKE_KEYS.replace("P-256", curve)], cwd=project.root, check=True)
    shutil.copytree(PLUGIN / "src/releasebuild_sign", project.root / "signing")
    build(project, FIRST | dict.fromkeys([*AWKWARD, "old.txt"], b"x"), "out")
    project.write("release.toml", b'plugins = ["signing"]\n' + project.read("release.toml") + step.encode())
    project.build()
    publish(project)
    project.run("fetch", "out", "download")
    project.run("verify", "--strict", "download")
    return project.root / "download"


def test_the_command_accepts_a_download_until_one_byte_changes(project):
    weights = download(project) / "weights.bin"
    command = [sys.executable, "-m", *VERIFY.split()]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    weights.write_bytes(bytes([FIRST["weights.bin"][0] ^ 1]) + FIRST["weights.bin"][1:])
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(r"Hash mismatch for \W+weights.bin", done.stdout + done.stderr)


@pytest.mark.parametrize(("curve", "inputs"), [("P-384", '"dist", "@sums"'), ("P-521", '"@sums"')])
def test_other_curves_and_inputs(project, curve, inputs):
    folder = download(project, curve, STEP.replace('"@sums"', inputs))
    verifier = verifying.Config().use_elliptic_key_verifier(public_key=project.root / "release.pub.pem")
    for name in (".gitattributes", "SHA256SUMS.sig"):
        (folder / name).write_text("x")
    verifier.verify(folder, folder / "model.sig")
    (folder / "extra").write_text("x")
    with pytest.raises(ValueError, match="Extra files"):
        verifier.verify(folder, folder / "model.sig")
