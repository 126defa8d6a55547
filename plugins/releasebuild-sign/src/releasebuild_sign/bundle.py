"""A Sigstore bundle: a DSSE envelope around an in-toto statement, signed with an ECDSA key."""

import base64
import hashlib
import json
import os

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import releasebuild as rb

from .keys import KEY_VARIABLE, private_key_path

PASSPHRASE_VARIABLE = "RELEASEBUILD_SIGNING_PASSPHRASE"
_HASHES = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_KEY_HINT = "make one with: openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256"


def load_key(ctx: rb.Context) -> ec.EllipticCurvePrivateKey:
    """The private key, if it belongs to the public one."""
    public_file = ctx.options["public_key"]
    try:
        public = serialization.load_pem_public_key(public_file.path.read_bytes())
    except (ValueError, UnsupportedAlgorithm):
        hint = "write it with: openssl pkey -in PRIVATE_KEY -pubout"
        raise rb.StepError("is not a public key in PEM form", file=public_file, hint=hint) from None
    if not isinstance(public, ec.EllipticCurvePublicKey) or public.curve.name not in _HASHES:
        raise rb.StepError("is not an ECDSA key on P-256, P-384 or P-521", file=public_file, hint=_KEY_HINT)
    if (path := private_key_path(ctx)) is None:
        raise rb.StepError("has no private key to sign with", hint=f"set key or {KEY_VARIABLE}")
    pem = path.read_bytes()
    passphrase = os.fsencode(os.environ.get(PASSPHRASE_VARIABLE, "")) if b"ENCRYPTED" in pem else b""
    try:
        key = serialization.load_pem_private_key(pem, passphrase or None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        if b"ENCRYPTED" in pem:
            raise rb.StepError(f"is encrypted, and {PASSPHRASE_VARIABLE} does not open it", file=path) from None
        raise rb.StepError("is not a private key in PEM form", file=path, hint=_KEY_HINT) from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != public:
        raise rb.StepError("does not belong to the private key", file=public_file)
    return key


def sign(statement: bytes, key: ec.EllipticCurvePrivateKey) -> bytes:
    message = f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(statement)} ".encode() + statement
    signature = key.sign(message, ec.ECDSA(_HASHES[key.curve.name], deterministic_signing=True))
    public = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    bundle = {
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "verificationMaterial": {"publicKey": {"hint": hashlib.sha256(public).hexdigest()}, "tlogEntries": []},
        "dsseEnvelope": {
            "payload": base64.b64encode(statement).decode(),
            "payloadType": _PAYLOAD_TYPE,
            "signatures": [{"sig": base64.b64encode(signature).decode(), "keyid": ""}],
        },
    }
    return f"{json.dumps(bundle)}\n".encode()
