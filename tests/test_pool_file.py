import traceback

import pytest

from modi.errors import ConfigError
from modi.pool import open_pool
from modi.pool_file import load_config

MODEL = "models:\n  - name: a\n    url: http://127.0.0.1:1/v1\n    params: 7.0e9\n"
BAD_FILES = {
    "": "starts with `models:`",
    "models: [": "line 1: not valid YAML",
    MODEL + "    parms: 3\n": "models[0].parms: unknown key; did you mean params?",
    MODEL + "    params: 3\n": "line 5: not valid YAML: params is given twice",
    MODEL + "    quality: 60\n": "models[0].quality: Input should be less than or equal to 1",
    MODEL + "    usd_per_million: {input: 1}\n": "models[0].usd_per_million.output: missing",
    MODEL + "    extra_body: {n: 4}\n": "models[0].extra_body: remove n",
    MODEL
    + "    api_key: ${MODI_TEST_UNSET}\n": "models[0].api_key: set the environment variable MODI_TEST_UNSET",
    MODEL + "  - {name: a, params: 1}\n": "models[1].name: 'a' already names a model",
    MODEL + "  - {name: b, url: 'host:8000'}\n": "models[1].url[0]: must be an address such as",
    MODEL + "default_budget: {usd: 1}\n": "add models[0].usd_per_million",
    MODEL + "presets: {p: {budget: {usd: 1}}}\n": "presets.p.budget: it is in money, but 'a' has no price",
    MODEL + "presets: {p: {budget: {flop: 1}}}\n": "presets.p.budget.flop: unknown key; did you mean flops?",
    MODEL + "presets: {p: {models: [b]}}\n": "presets.p.models: 'b' is not in the pool; use one of a",
    MODEL + "api_keys: [{name: k, key: x, max_budget: {usd: 1}}]\n": "api_keys[0].max_budget: it is in money",
    MODEL + "answer_pattern: '('\n": "answer_pattern: Input should be a valid regular expression",
}


def write(folder, text):
    (folder / "pool.yaml").write_text(text)
    return folder / "pool.yaml"


@pytest.mark.parametrize(("text", "message"), BAD_FILES.items(), ids=BAD_FILES.values())
def test_a_bad_file_is_refused_with_the_file_the_key_and_the_fix(tmp_path, text, message):
    with pytest.raises(ConfigError) as refusal:
        load_config(write(tmp_path, text))
    assert str(tmp_path / "pool.yaml") in refusal.value.message
    assert message in refusal.value.message


SECRET = "hunter2Xyz"


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"api_keys: [{{name: k, {entry}}}]"
            for entry in (
                *(
                    "key:S",
                    "key S",
                    "key=S",
                    "key: !S",
                    "key: *S",
                    "key: &S",
                    "key: a,S",
                    "S: key",
                    "key: '${S}'",
                ),
                *(
                    "key: !!int S",
                    "key: !!bool S",
                    "key: !!timestamp S",
                    "key: !S!x y",
                    "key:S, key:S",
                    "key: [S",
                ),
            )
        ),
        "api_keys:\n  - key: !S",
        "api_keys: [S]",
        "api_keys: {S: k}",
        "    api_key:S: 1",
        "    S: true",
        "    api_key: *S",
        "fuser: {url: 'http://me:S/@host'}",
        "presets: {key:S}",
        "database: postgresql:/modi:S@host/modi",
        "database: host=db password=S",
    ],
)
def test_an_error_gives_the_line_and_never_a_secret(tmp_path, text):
    with pytest.raises(ConfigError, match=r"line [56]") as refusal:
        load_config(write(tmp_path, MODEL + text.replace("S", SECRET) + "\n"))
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_a_secret_is_text_whatever_its_characters(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "a:#{b}'${c}")
    config = load_config(write(tmp_path, MODEL + "    api_key: ${KEY}\nrouter: ${MODI_TEST_UNSET:-}\n"))
    assert config.models[0].api_key.get_secret_value() == "a:#{b}'${c}"
    assert (config.router, config.models[0].params) == (None, 7e9)


def test_paths_are_relative_to_the_file(tmp_path):
    assert load_config(write(tmp_path, MODEL + "router: ./router\n")).router == tmp_path / "router"


async def test_a_model_of_unknown_size_stops_start_up(tmp_path):
    config = load_config(
        write(tmp_path, f"models: [{{name: a, model: '{tmp_path}', url: 'http://127.0.0.1:1'}}]")
    )
    with pytest.raises(ConfigError, match=r"pool.yaml: models\[0\].params: "):
        await open_pool(config).__aenter__()


def test_a_file_in_the_secrets_folder_comes_before_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("MODI_SECRETS_DIR", str(tmp_path))
    monkeypatch.setenv("FIRST", "stale")
    monkeypatch.setenv("SECOND", "from-the-environment")
    (tmp_path / "FIRST").write_text("from-a-file\n")
    keys = "api_keys: [{name: a, key: '${FIRST}'}, {name: b, key: '${SECOND}'}]\n"
    config = load_config(write(tmp_path, MODEL + keys))
    assert [key.key.get_secret_value() for key in config.api_keys] == ["from-a-file", "from-the-environment"]


def test_an_optional_router_is_used_once_its_folder_exists(tmp_path):
    file = write(tmp_path, MODEL + "router: later\nrouter_is_optional: true\n")
    assert (load_config(file).router, load_config(file).named_router) == (None, tmp_path / "later")
    (tmp_path / "later").mkdir()
    assert load_config(file).router == tmp_path / "later"


def test_a_variable_can_turn_the_fuser_on(tmp_path, monkeypatch):
    file = write(tmp_path, MODEL + "fuser: ${MODI_TEST_FUSER:-}\n")
    assert load_config(file).fuser is None
    monkeypatch.setenv("MODI_TEST_FUSER", "http://127.0.0.1:1")
    assert load_config(file).fuser.url == "http://127.0.0.1:1"
