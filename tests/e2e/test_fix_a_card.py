"""A clone without the data fixes the card and publishes a new version. tests/peers does so with `load-check` on."""

import pytest

from support.clones import BIG, SOURCES, destination, fetched, fix_the_card, publish_and_clone, replace

pytestmark = pytest.mark.usefixtures("one_job")

TOKEN = "hf_" + "QwErTyUiOpAsDfGhJkLzXcVbNmQwErTyUi"


@pytest.fixture(params=["folder", pytest.param("minio", marks=pytest.mark.needs("minio")), "hub"])
def target(request, tmp_path, monkeypatch):
    with destination(request.param, tmp_path, monkeypatch) as found:
        yield found


@pytest.mark.parametrize("kind", SOURCES)
def test_a_generated_card_is_fixed_and_no_big_file_moves(project, target, kind):
    fix_the_card(project, kind, target, own_card=False)


@pytest.mark.parametrize("target", ["folder"], indirect=True)
@pytest.mark.parametrize("kind", SOURCES)
def test_a_card_that_the_user_wrote_is_fixed(project, target, kind):
    fix_the_card(project, kind, target, own_card=True)


def is_stopped(clone, target, cause):
    """Neither command exits 0, and there is no new version."""
    assert cause in clone.run("--from", "1.0.0", exit=1).stderr
    clone.run("publish", "--from", "1.0.0", exit=3)
    return clone.run("verify", target.url("1.0.1"), exit=None).exit_code != 0


def test_a_token_in_the_card_and_a_config_that_does_not_fit_are_stopped(project, target):
    clone, card = publish_and_clone(project, "model", target, own_card=True)
    replace(clone, card, b"tpyo", TOKEN.encode())
    assert is_stopped(clone, target, "token")

    replace(clone, card, TOKEN.encode(), b"typo")
    clone.write("run/config.json", project.read("run/config.json"))
    replace(clone, "run/config.json", b'"num_hidden_layers": 1', b'"num_hidden_layers": 2')
    assert is_stopped(clone, target, "model.safetensors")


@pytest.mark.parametrize("target", ["folder"], indirect=True)
def test_configs_that_no_longer_fit_the_tables_are_stopped(project, target):
    clone, card = publish_and_clone(project, "tables", target, own_card=True)
    replace(clone, card, b"---\n# Big", b"dataset_info:\n  splits:\n  - name: train\n    num_examples: 3\n---\n# Big")
    assert is_stopped(clone, target, "[stale-card]")


def test_a_published_file_that_was_altered_is_not_copied(project, target):
    clone, card = publish_and_clone(project, "model", target, own_card=True)
    weights = fetched(project, target.url("1.0.0"))["model.safetensors"]
    target.alter("model.safetensors", weights[:BIG] + bytes(len(weights) - BIG))
    replace(clone, card, b"tpyo", b"typo")
    clone.run("--from", "1.0.0", exit=None)
    assert "model.safetensors" in clone.run("publish", "--from", "1.0.0", exit=1).stderr
    assert clone.run("verify", target.url("1.0.1"), exit=None).exit_code != 0
