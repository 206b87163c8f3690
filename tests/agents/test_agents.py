"""The real coding agents, given only modi's address, over a scripted worker. `.ci/run` installs them."""

import base64
import json
import os
import socket
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from modi.core.chat_format import text_of
from modi.engine.signed_thinking import SignedThinking
from tests.support.databases import keep_clear_of_midnight
from tests.support.images import PNG
from tests.support.service import pool_of, service
from tests.support.worker import Say, Worker

HERE = Path(__file__).parent
BIN = HERE / "node_modules" / ".bin"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not BIN.exists(), reason="run `npm install --no-package-lock` in tests/agents"),
]

TASK = "Make the files, then report."
STEPS = ("echo first > a.txt", "cat a.txt > b.txt; echo second >> b.txt", "cat b.txt")
DONE = "Both files are made."
SUMMARY = "So far: the files were written."
OVERFLOW = Say(status=400, error={"code": "context_length_exceeded", "message": "Over the context length."})
ABLE = {"tools": True, "response_format": True, "images": True, "context": 1_000_000}
# Each agent's shell tool, with its arguments for a command.
SHELLS = {
    "exec_command": lambda command: {"cmd": command},
    "Bash": lambda command: {"command": command},
    "bash": lambda command: {"command": command, "description": "A step"},
}


class Model:
    """Takes the steps one by one. With `fills_at`, its context is full from that step until a summary."""

    def __init__(self, steps=STEPS, fills_at=None):
        self.steps, self.fills_at, self.num_steps, self.has_summarized = steps, fills_at, 0, False

    def __call__(self, call):
        tools = [each["function"]["name"] for each in call.body.get("tools", ())]
        is_full = self.num_steps == self.fills_at and not self.has_summarized
        if is_full and "summary" in call.prompt.lower():
            self.has_summarized = True
            return f"<summary>{SUMMARY}</summary>"
        if not (shell := next((name for name in tools if name in SHELLS), None)):
            return "A title"
        if is_full:
            return OVERFLOW
        if self.num_steps >= len(self.steps):
            return DONE
        step, self.num_steps = self.steps[self.num_steps], self.num_steps + 1
        name, arguments = (shell, SHELLS[shell](step)) if isinstance(step, str) else step
        return Say("On it.", thinking="One more step.", tool_call=(name, json.dumps(arguments)))


class SigningWorker(Worker):
    """Signs its thinking, as OpenRouter passes that on."""

    async def _payloads(self, say, seen):
        if say.tool_call:
            details = [{"type": "reasoning.encrypted", "data": "signed", "index": 0}]
            yield json.dumps({"choices": [{"index": 0, "delta": {"reasoning_details": details}}]})
        async for payload in super()._payloads(say, seen):
            yield payload


class Agents:
    def __init__(self, url, folder, closed_port):
        self.url, self.folder = url, folder / "project"
        for name in ("project", "home/.codex"):
            (folder / name).mkdir(parents=True)
        # Whatever an agent would still fetch from elsewhere goes to a closed port on this machine.
        proxy = f"http://127.0.0.1:{closed_port}"
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1"},
            "models": {"modi": {}},
        }
        self.env = {
            **{
                name: proxy
                for each in ("http", "https", "all")
                for name in (f"{each}_proxy", f"{each.upper()}_PROXY")
            },
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "unused"),
            **dict.fromkeys(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER"), "1"),
            **{
                f"OPENCODE_DISABLE_{each}": "1"
                for each in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
            },
            "OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"modi": provider}, "model": "modi/modi"}),
            "OPENAI_BASE_URL": f"{url}/v1",
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_MODEL": "modi",
            "npm_config_offline": "true",
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder),
            "TZ": "UTC",
        }

    def codex(self, *arguments, model="modi"):
        (Path(self.env["HOME"]) / ".codex/config.toml").write_text(
            f'model = "{model}"\nmodel_provider = "modi"\nsandbox_mode = "danger-full-access"\n'
            "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n"
            f'[model_providers.modi]\nname = "modi"\nbase_url = "{self.url}/v1"\nwire_api = "responses"\n'
        )
        return self._run(BIN / "codex", "exec", "--skip-git-repo-check", *arguments)

    def claude(self, prompt):
        return self._run(BIN / "claude", "-p", prompt, "--allowedTools", "Bash", "Read")

    def opencode(self, prompt):
        return self._run(BIN / "opencode", "run", prompt)

    def vercel_openai(self, prompt):
        return self._run("node", HERE / "vercel.js", "openai", prompt)

    def vercel_anthropic(self, prompt):
        self.env["ANTHROPIC_BASE_URL"] = f"{self.url}/v1"
        return self._run("node", HERE / "vercel.js", "anthropic", prompt)

    def _run(self, *command):
        ended = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env,
            input="",
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        print(output := ended.stdout + ended.stderr)
        return output


@pytest.fixture
def worker(stack):
    return stack.enter_context(SigningWorker(Model()).running())


@pytest.fixture
def agents(stack, worker, tmp_path):
    pool = pool_of(worker.url, dict.fromkeys(("small", "medium", "large"), ABLE), presets={"gpt-6.1-sol": {}})
    client, closed = stack.enter_context(service(pool)), stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    return Agents(str(client.base_url).rstrip("/"), tmp_path, closed.getsockname()[1])


EVERY_AGENT = ["codex", "claude", "opencode", "vercel_openai", "vercel_anthropic"]


@pytest.mark.parametrize("name", EVERY_AGENT)
def test_it_finishes_a_task_and_each_prompt_begins_with_the_last(agents, worker, name, monkeypatch):
    if name != "opencode":  # the others send signed thinking back themselves
        monkeypatch.setattr(SignedThinking, "keep", lambda *_: None)
    keep_clear_of_midnight(120)  # an agent's system prompt may hold the date
    assert DONE in getattr(agents, name)(TASK)
    prompts = [
        [(each["role"], text_of(each)) for each in call.body["messages"]]
        for call in worker.calls
        if "tools" in call.body
    ]
    assert len(prompts) == len(STEPS) + 1
    assert "first\nsecond" in "".join(text for _, text in prompts[-1])
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
    steps = [each for each in worker.calls[-1].body["messages"] if each["role"] == "assistant"]
    assert [each["reasoning_details"][0]["data"] for each in steps] == ["signed"] * len(STEPS)


@pytest.mark.parametrize("name", ["codex", "claude", "opencode"])
def test_it_recovers_from_a_full_context(agents, worker, name):
    worker.script = Model(fills_at=2)
    output = getattr(agents, name)(TASK)
    if name == "codex":  # it ends the turn, and compacts when told to go on
        assert "ran out of room" in output
        output = agents.codex("resume", "--last", "Go on.")
    assert DONE in output
    assert SUMMARY in json.dumps(worker.calls[-1].body["messages"])


@pytest.mark.parametrize("name", EVERY_AGENT)
@pytest.mark.parametrize("ending", ["length", "stop"])
def test_it_shows_an_error_that_cost_money_and_does_not_ask_again(agents, worker, name, ending):
    worker.script = lambda call: (
        Say("", thinking="Hm.", finish_reason=ending) if "tools" in call.body else "A title"
    )
    assert "No model gave an answer" in getattr(agents, name)(TASK)
    assert len({call.headers["x-request-id"] for call in worker.calls if "tools" in call.body}) == 1


def test_codex_compacts_ahead_of_time_by_the_usage(agents, worker):
    worker.script = Model(("seq 3000", *STEPS), fills_at=2)
    assert DONE in agents.codex("-c", "model_context_window=9000", TASK)
    assert worker.script.has_summarized


def test_claude_code_reads_an_image(agents, worker):
    (agents.folder / "dot.png").write_bytes(base64.b64decode(PNG))
    worker.script = Model([("Read", {"file_path": str(agents.folder / "dot.png")})])
    assert DONE in agents.claude(TASK)
    assert "data:image/png;base64," in json.dumps(worker.calls[-1].body["messages"])


def test_codex_calls_custom_and_namespaced_tools_under_a_name_that_it_knows(agents, worker):
    code = 'text((await tools.exec_command({cmd: "echo $((6 * 7))x"})).output)'
    calls = [("exec", json.dumps({"input": code})), ("clock__sleep", '{"duration_ms": 1}')]
    worker.script = lambda call: Say("", tool_call=calls.pop(0)) if calls else DONE
    assert DONE in agents.codex(TASK, model="gpt-6.1-sol")
    ran, slept = [text_of(each) for each in worker.calls[-1].body["messages"] if each["role"] == "tool"]
    assert "42x" in ran
    assert "Sleep completed" in slept
