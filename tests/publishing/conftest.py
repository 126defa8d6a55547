import pytest

from releasebuild.stores import transfer


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(transfer, "FIRST_DELAY", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
