import pytest
import yaml

from modi.pool_file import load_config
from tests.deploy.programs import ROOT, compose_services, output_of


@pytest.fixture(scope="session")
def compose():
    """Every service of the Compose file, the optional ones too."""
    return compose_services(COMPOSE_PROFILES="train")


@pytest.fixture(scope="session")
def manifests():
    return list(yaml.safe_load_all(output_of("kubectl", "kustomize", "deploy")))


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setenv("MODI_API_KEY", "a-key")
    monkeypatch.setenv("FUSER_URL", "http://fuser:8000")
    return load_config(ROOT / "deploy" / "pool.yaml")
