import pytest

from modi.autopilot import pilot
from tests.autopilot.traffic import Traffic


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(pilot, "POLL_S", 0.2)


@pytest.fixture
def traffic(worker):
    return Traffic(worker)
