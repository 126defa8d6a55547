import random
import re
import string

import pytest

from releasebuild.formats.text.credentials import Credential, find_credentials, mask_credentials
from support.seed import SEED


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


TOKEN = "hf_" + noise(34)
HEX = noise(40, "0123456789abcdef")
KEY_START = "-----BEGIN " + "OPENSSH PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (f'login("{TOKEN}")', "Hugging Face"),
        (f'"output": "token:\\n{TOKEN}\\n"', "Hugging Face"),
        (f"Bearer%20{TOKEN}", "Hugging Face"),
        (f"https://me:ghp_{noise(36)}@example.org", "GitHub"),
        (f"github_pat_{noise(22)}_{noise(59)}", "GitHub"),
        (f"glpat-{noise(20)}", "GitLab"),
        (f"id = AKIA{noise(16, string.ascii_uppercase)}", "AWS"),
        (f"AIza{noise(35)}", "Google"),
        (f"sk-{noise(48)}", "OpenAI"),
        (f"sk-ant-api03-{noise(90)}", "Anthropic"),
        (f"xoxb-1234567890-{noise(24)}", "Slack"),
        (f"pypi-AgE{noise(150)}", "PyPI"),
        (f'"WANDB_API_KEY": "{noise(40, "0123456789abcdef")}"', "Weights"),
        (f'os.environ["WANDB_API_KEY"] = "{HEX}"', "Weights"),
        (f"os.environ.setdefault('WANDB_API_KEY', '{HEX}')", "Weights"),
        (f'"wandb.login(relogin=True, key=\\"{HEX}\\")"', "Weights"),
        (f"wandb login --relogin {HEX}", "Weights"),
        (f"key: local-{HEX}", "Weights"),
        (f"wandb_v1_{noise(27)}_{noise(49)}", "Weights"),
        (f"hf_oauth_{noise(34)}", "Hugging Face"),
        (f"hf_jwt_eyJ{noise(17)}.{noise(2000)}.{noise(86)}", "Hugging Face"),
        (f"ghs_123456_eyJ{noise(33)}.{noise(300)}.{noise(86)}", "GitHub"),
        (f"{KEY_START}\r\n{noise(70)}", "private key"),
        (f'"key": "{KEY_START}\\n{noise(70)}"', "private key"),
    ],
)
def test_finds(text, kind):
    [found] = find_credentials([b"first line\n" + text.encode()])
    assert kind in found.kind
    assert found.line == 2
    masked = mask_credentials(f"é {text}")
    assert masked.startswith("é ")
    assert "[secret]" in masked
    assert not re.search("[A-Za-z0-9]{16}", masked)


@pytest.mark.parametrize(
    "text",
    [
        "hf_hub_download hf_" + "x" * 34,
        "hf_YourAccessTokenGoesRightHere123456",
        "AKIA" + "IOSFODNN7EXAMPLE",
        "hf_oauth_authorized_organisation_members: true, hf_jwt_expiration_minutes_for_v2_of_the_api",
        f'wandb.login(key=os.environ["WANDB_API_KEY"]); revision = "{HEX}"',
        "wandb_v1_compatibility_layer_for_the_old_logging_api",
        f"task-{noise(48)}",
        f"{noise(40)}AKIA{noise(16, string.ascii_uppercase)}+{noise(9)}",
        f"A key starts with `{KEY_START}`.",
    ],
)
def test_raises_no_false_alarm(text):
    assert find_credentials([text.encode()]) == []
    assert mask_credentials(text) == text


def test_the_cuts_between_chunks_make_no_difference():
    rng = random.Random(SEED)
    for _ in range(200):
        lines, size = rng.randrange(100), rng.randint(20, 3000)
        decoys = f"in{TOKEN} {TOKEN}{noise(60)}"
        data = (f"{decoys}\n" * lines + " " * rng.randrange(200) + f"{TOKEN}\n" + "." * rng.randrange(4000)).encode()
        chunks = [data[at : at + size] for at in range(0, len(data), size)]
        assert find_credentials(chunks) == [Credential("a Hugging Face access token", lines + 1)]
