import pytest

from modi.answers import equivalence


@pytest.fixture(autouse=True)
def ample_time(monkeypatch):
    """Past its limit math-verify says "different", and its first call also loads a parser."""
    monkeypatch.setattr(equivalence, "TIMEOUT_S", 120)
