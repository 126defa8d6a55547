import hashlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs("ssh-keygen", "ssh-agent")

PACKAGE = Path(__file__).parent.parent
SPEC = """
    [steps.sums]
    uses = "sha256sums"
    inputs = ["dist"]
    output = "dist/SHA256SUMS"

    [steps.signature]
    uses = "sign"
    inputs = ["@sums"]
    public_key = "release.pub"
    output = "dist/SHA256SUMS.sig"
"""


@pytest.fixture
def key(project, monkeypatch):
    """The private key of a project that is ready to sign."""
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    project.write("dist/weights.bin", "weights")
    project.spec(SPEC)
    path = new_key(project, "key")
    monkeypatch.setenv("RELEASEBUILD_SIGNING_KEY", str(path))
    return path


def new_key(project, name, passphrase=""):
    path = project.root.parent / name
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    project.write("release.pub", path.with_suffix(".pub").read_bytes())
    return path


def passes_readme_verification(project):
    [script] = re.findall(r"```sh\n(echo .*?)```", (PACKAGE / "README.md").read_text(), re.DOTALL)
    script = script.replace("release.pub", "../release.pub").replace("allowed_signers", "../allowed_signers")
    return subprocess.run(["sh", "-ec", script], cwd=project.root / "dist").returncode == 0


def test_ssh_keygen_verifies_the_signature_until_the_list_changes(project, key):
    assert project.build().ran == ["sums", "signature"]
    assert project.build().ran == []
    project.run("verify", "--strict", "dist")
    assert passes_readme_verification(project)
    project.write("dist/SHA256SUMS", project.read("dist/SHA256SUMS") * 2)
    assert not passes_readme_verification(project)


def test_the_key_leaves_no_trace_and_is_not_needed_again(project, key):
    project.spec(SPEC + '    key = "../key"')
    project.build()
    written = b"".join(project.read(path) for path in project.files())
    for trace in (key.read_bytes().splitlines()[-3], hashlib.sha256(key.read_bytes()).hexdigest().encode()):
        assert trace not in written
    key.unlink()
    assert project.build().ran == []


def test_a_new_public_key_needs_its_own_private_key(project, key, monkeypatch):
    project.build()
    other = new_key(project, "other")
    assert "release.pub: does not belong" in project.build(exit=1).errors[0]
    monkeypatch.setenv("RELEASEBUILD_SIGNING_KEY", str(other))
    assert project.build().ran == ["signature"]
    assert passes_readme_verification(project)


def test_a_passphrase_fails_instead_of_prompting(project, key, monkeypatch):
    monkeypatch.setenv("RELEASEBUILD_SIGNING_KEY", str(new_key(project, "locked", "a passphrase")))
    assert "ssh-add" in project.build(exit=1).stderr


def test_the_agent_signs_when_no_key_is_given(project, key, monkeypatch):
    monkeypatch.delenv("RELEASEBUILD_SIGNING_KEY")
    script = 'ssh-add -q "$0" && rm "$0" && "$1" -m releasebuild'
    subprocess.run(["ssh-agent", "sh", "-c", script, key, sys.executable], cwd=project.root, check=True)
    assert passes_readme_verification(project)


def test_a_key_inside_the_release_is_refused(project, key, monkeypatch):
    monkeypatch.setenv("RELEASEBUILD_SIGNING_KEY", str(key.rename(project.root / "dist/key")))
    assert "private key inside the release" in project.build(exit=1).errors[0]


def test_a_key_in_place_of_its_path_is_not_echoed(project, key, monkeypatch):
    monkeypatch.setenv("RELEASEBUILD_SIGNING_KEY", key.read_text())
    run = project.build(exit=1)
    assert "not the key itself" in run.errors[0]
    assert key.read_text().splitlines()[-3] not in run.stdout + run.stderr
