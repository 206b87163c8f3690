"""What `modi init` and `modi check` find out."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from modi.cli.main import app
from modi.pool_file import load_config
from tests.support.providers import PROVIDERS, Generic, OpenAi, Vllm, entry_for
from tests.support.service import service
from tests.support.worker import Say


def able(call):
    if "tools" in call.body:
        return Say("", tool_call=("get_weather", '{"city": "Paris"}'))
    return Say('{"city": "Paris"}' if "response_format" in call.body else "Yes", logprob=-0.1)


def modi(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pool.yaml"


def written(path):
    return yaml.safe_load(path.read_text())["models"][0]


@pytest.mark.parametrize("name", PROVIDERS)
def test_init_writes_the_provider_and_what_works(stack, path, name):
    provider = stack.enter_context(PROVIDERS[name](able).running())
    assert modi("init", provider.url, "--out", path, "--model", "served").exit_code == 0
    expected = {"provider": name, "tools": True, "response_format": True, "logprobs": name != "openai"}
    assert written(path).items() >= expected.items()
    roles = {"openai": True, "vllm": False, "sglang": False, "generic": False}
    assert written(path).get("developer_role") == roles.get(name)


def test_init_marks_nothing_that_a_worker_only_accepts(stack, path):
    modi("init", stack.enter_context(Vllm().running()).url, "--out", path)
    assert not any(written(path)[key] for key in ("tools", "response_format", "logprobs"))


def test_init_prices_a_hosted_model_that_is_chosen_from_a_catalogue(stack, path, monkeypatch):
    monkeypatch.setenv("KEY", "sk-s3cret")
    catalogue = [{"id": name, "owned_by": "system"} for name in ("gpt-4o", *map(str, range(50)))]
    provider = stack.enter_context(OpenAi(able).running())
    provider.routes = lambda: {"/v1/models": {"data": catalogue}}
    init = ("init", provider.url, "--out", path, "--api-key-env", "KEY")
    assert "--model" in modi(*init).exception.message
    assert "'gpt-0'" in modi(*init, "--model", "gpt-0").exception.message
    modi(*init, "--model", "gpt-4o", "--no-calls")
    [model] = load_config(path).models
    assert (model.usd_per_million.input, model.usd_per_million.cached_input, model.context) == (
        2.5,
        1.25,
        128000,
    )
    assert (model.tools, provider.calls, "s3cret" in path.read_text()) == (True, [], False)
    result = modi("check", "--config", path)
    assert (result.exit_code, result.stdout.count("\n")) == (0, 1)
    assert "provider openai; works: tools, response_format, developer_role" in result.stdout


def test_check_suggests_what_works_and_fails_what_does_not(stack, path):
    provider = stack.enter_context(Vllm(able).running())
    path.write_text(json.dumps({"models": [entry_for(provider, provider="sglang", developer_role=True)]}))
    result = modi("check", "--config", path)
    assert result.exit_code == 1
    for fix in ("tools: true", "response_format: true", "developer_role: false", "provider: vllm"):
        assert f"set `{fix}`" in result.stdout


def test_neither_command_shows_a_password(stack, path):
    url = stack.enter_context(Generic().running()).url.replace("//", "//:hunter2@")
    assert "hunter2" not in modi("init", url, "--out", path).exception.message
    path.write_text(json.dumps({"models": [{"name": "served", "url": url, "params": 1e9}]}))
    output = modi("check", "--config", path).stdout
    assert "127.0.0.1" in output
    assert "hunter2" not in output


def test_check_and_the_pools_status_cover_embedding_models(stack, path):
    provider = stack.enter_context(Generic().running())
    embedded = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1}}
    provider.counted = lambda route, body: embedded if body["model"] == "good" else None
    embedders = [{"name": name, "url": provider.url} for name in ("good", "missing")]
    pool = {"models": [entry_for(provider)], "embedding_models": embedders}
    path.write_text(json.dumps(pool))
    result = modi("check", "--config", path)
    assert result.exit_code == 1
    assert f"good at {provider.url}: embeds" in result.stdout
    assert f"missing at {provider.url}: HTTP 404" in result.stdout
    listed = stack.enter_context(service(pool)).get("/pool").json()["embedding_models"]
    assert [each["name"] for each in listed] == ["good", "missing"]
