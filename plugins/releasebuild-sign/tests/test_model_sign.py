"""`tests/peers/test_model_signing.py` of releasebuild has the real verifier."""

import base64
import hashlib
import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

SPEC = """
    [publish.out]
    folder = "dist"
    to = "out"

    [steps.sums]
    uses = "sha256sums"
    inputs = ["dist/a*", "dist/a/*"]
    output = "dist/SHA256SUMS"

    [steps.signature]
    uses = "model-sign"
    inputs = ["@sums"]
    public_key = "release.pub"
    key = "../key"
    output = "dist/model.sig"
"""


@pytest.fixture(autouse=True)
def _ready(project):
    for name in ("a.txt", "a/b", "a\\\n"):
        project.write(f"dist/{name}", name)
    project.spec(SPEC)
    write_keys(project)


def write_keys(project, key=None, passphrase=None):
    key, pem = key or ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    encryption = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    project.write("../key", key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption))
    project.write("release.pub", key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))


def signed(project):
    statement = json.loads(base64.b64decode(json.loads(project.read("dist/model.sig"))["dsseEnvelope"]["payload"]))
    return [(resource["name"], resource["digest"]) for resource in statement["predicate"]["resources"]]


def test_the_list_and_its_files_are_signed_in_the_same_bytes_every_time(project):
    project.build()
    names = ("SHA256SUMS", "a/b", "a.txt", "a\\\n")
    assert signed(project) == [(name, hashlib.sha256(project.read(f"dist/{name}")).hexdigest()) for name in names]
    project.run("verify", "--strict", "dist")
    project.build("-B", "--locked")
    (project.root.parent / "key").unlink()
    project.run("publish")
    assert project.read("out/model.sig") == project.read("dist/model.sig")


def test_keys_as_windows_saves_them_give_the_same_signature(project):
    project.build()
    before = project.read("dist/model.sig")
    for name in ("../key", "release.pub"):
        project.write(name, b"\xef\xbb\xbf" + project.read(name).replace(b"\n", b"\r\n"))
    assert project.build().ran == ["signature"]
    assert project.read("dist/model.sig") == before


def test_a_signature_of_other_files_than_are_sent_is_not_published(project):
    project.write("dist/draft", "x")
    project.spec(SPEC.replace('["@sums"]', '["@sums", "dist/draft"]'))
    project.build()
    assert "what is published differ in draft" in project.run("publish", exit=1).stderr


def test_an_encrypted_key_needs_its_passphrase(project, monkeypatch):
    write_keys(project, passphrase=b"right")
    for wrong in ("", "wrong"):
        monkeypatch.setenv("RELEASEBUILD_SIGNING_PASSPHRASE", wrong)
        assert "RELEASEBUILD_SIGNING_PASSPHRASE does not open it" in project.build(exit=1).errors[0]
    monkeypatch.setenv("RELEASEBUILD_SIGNING_PASSPHRASE", "right")
    project.build()


def other_public_key(project):
    private = project.read("../key")
    write_keys(project)
    project.write("../key", private)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (other_public_key, "release.pub: does not belong"),
        (lambda project: write_keys(project, ed25519.Ed25519PrivateKey.generate()), "is not an ECDSA key"),
        (lambda project: write_keys(project, ec.generate_private_key(ec.SECP256K1())), "is not an ECDSA key"),
        (lambda project: project.write("release.pub", project.read("../key")), "is not a public key"),
        (lambda project: project.write("../key", project.read("release.pub")), "is not a private key"),
        (lambda project: (project.root.parent / "key").unlink(), "No such file"),
        (lambda project: project.spec(SPEC.replace('"@sums"', '"release.pub"')), "is outside the folder"),
    ],
)
def test_what_cannot_be_signed_fails_with_its_cause(project, spoil, cause):
    spoil(project)
    run = project.build(exit=1)
    assert cause in run.errors[0]
    assert "Traceback" not in run.stderr
