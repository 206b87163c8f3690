"""A model server on a real socket that says what a test tells it to, and notes what it was asked."""

import asyncio
import json
import math
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from modi.core.chat_format import text_of
from tests.support.loop import in_background

CHARS_PER_TOKEN = 4
TEMPLATE_TOKENS = 10


@dataclass
class Say:
    text: str = "The answer is 4."
    wait: float = 0  # before the first token
    until: threading.Event | None = None  # the first token also waits for this
    pace: float = 0  # between tokens
    status: int = 200
    headers: dict = field(default_factory=dict)  # of an error status
    error: dict = field(default_factory=dict)  # more keys of that error
    usage: dict = field(default_factory=dict)  # more keys of the usage
    worked: bool = False  # it wrote up to its cap before the error status
    end: str = "finish"  # or "error", "cut", "stall", "no-usage", "early-usage"
    finish_reason: str | None = None
    text_field: str = "content"
    logprob: float | None = None  # of each token, if the call asks
    thinking: str = ""
    thinking_field: str = "reasoning"
    extra_tokens: int = 0  # generated past the cap
    tool_call: tuple[str, str] | None = None  # name and arguments
    raw: list[str] | None = None  # event payloads to send instead


@dataclass
class Seen:
    body: dict
    headers: dict
    prompt_tokens: int = 0
    completion_tokens: int = 0
    open: bool = True

    @property
    def model(self):
        return self.body["model"]

    @property
    def cap(self):
        return self.body.get("max_completion_tokens") or self.body["max_tokens"]

    @property
    def prompt(self):
        return text_of(self.body["messages"][-1])


def count_tokens(messages):
    return TEMPLATE_TOKENS + sum(math.ceil(len(text_of(each)) / CHARS_PER_TOKEN) for each in messages)


def _tokens(text):
    return [text[at : at + CHARS_PER_TOKEN] for at in range(0, len(text), CHARS_PER_TOKEN)]


@dataclass
class Worker:
    """`script` is a Say, a dict of them by model, or a function of the call that returns one or a text."""

    script: object = field(default_factory=Say)
    contexts: dict = field(default_factory=dict)  # the models that it lists
    counts_as: str | None = "vllm"  # or "llama.cpp"
    port: int = 0
    count_status: int = 200
    listing: dict | None = None  # in place of its list of models
    version: str | None = None  # Ollama's
    calls: list[Seen] = field(default_factory=list)
    num_counts: int = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def running(self):
        return in_background(self.serving())

    def application(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_get("/api/version", self._version)
        app.router.add_post("/tokenize", self._tokenize)
        app.router.add_post("/apply-template", self._apply_template)
        return app

    @asynccontextmanager
    async def serving(self):
        runner = web.AppRunner(
            self.application(), handler_cancellation=True, shutdown_timeout=0.01, access_log=None
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = runner.addresses[0][1]
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _version(self, request):
        return web.json_response({"version": self.version} if self.version else {})

    async def _models(self, request):
        if self.listing:
            return web.json_response(self.listing)
        return web.json_response({"data": [{"id": m, "max_model_len": n} for m, n in self.contexts.items()]})

    async def _tokenize(self, request):
        body = await request.json()
        self.num_counts += 1
        if self.count_status != 200:
            return web.json_response({}, status=self.count_status)
        if self.counts_as == "vllm":
            return web.json_response({"count": count_tokens(body["messages"])})
        if self.counts_as == "llama.cpp":
            return web.json_response({"tokens": [1] * len(body.get("content", ""))})
        raise web.HTTPNotFound

    async def _apply_template(self, request):
        if self.counts_as != "llama.cpp":
            raise web.HTTPNotFound
        return web.json_response({"prompt": "x" * count_tokens((await request.json())["messages"])})

    def _say(self, seen):
        script = self.script
        say = script.get(seen.model, Say()) if isinstance(script, dict) else script
        say = say(seen) if callable(say) else say
        return Say(say) if isinstance(say, str) else say

    async def _chat(self, request):
        seen = Seen(await request.json(), {name.lower(): value for name, value in request.headers.items()})
        self.calls.append(seen)
        try:
            say, prompt_tokens = self._say(seen), count_tokens(seen.body["messages"])
            if prompt_tokens + seen.cap > self.contexts.get(seen.model, math.inf):
                say = Say(status=400)
            if say.status != 200:
                await asyncio.sleep(say.wait)
                if say.worked:
                    seen.prompt_tokens, seen.completion_tokens = prompt_tokens, seen.cap
                error = {"error": {"message": "refused", "code": say.status, **say.error}}
                return web.json_response(error, status=say.status, headers=say.headers)
            seen.prompt_tokens = prompt_tokens
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            await asyncio.sleep(say.wait)
            while say.until and not say.until.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.005)
            async for payload in self._payloads(say, seen):
                await response.write(f"data: {payload}\n\n".encode())
            return response
        finally:
            seen.open = False

    async def _payloads(self, say, seen):
        def chunk(*choices):
            usage = {"prompt_tokens": seen.prompt_tokens, "completion_tokens": seen.completion_tokens}
            return json.dumps(
                {"choices": choices, "usage": None if say.end == "no-usage" else usage | say.usage}
            )

        if say.raw is not None:
            for payload in say.raw:
                yield payload
            return
        deltas = [{say.thinking_field: token} for token in _tokens(say.thinking)]
        deltas += [{say.text_field: token} for token in _tokens(say.text)]
        if say.tool_call:
            name, arguments = say.tool_call
            deltas.append(
                {"tool_calls": [{"index": 0, "id": f"call-{seen.model}", "function": {"name": name}}]}
            )
            deltas += [
                {"tool_calls": [{"index": 0, "function": {"arguments": t}}]} for t in _tokens(arguments)
            ]
        cap = seen.cap + say.extra_tokens
        for delta in deltas[:cap]:
            if say.pace:
                await asyncio.sleep(say.pace)
            seen.completion_tokens += 1
            choice = {"index": 0, "delta": delta}
            if say.logprob is not None and seen.body.get("logprobs"):
                choice["logprobs"] = {"content": [{"token": delta.get("content"), "logprob": say.logprob}]}
            yield chunk(choice)
        if say.end == "stall":
            await asyncio.sleep(600)
        elif say.end == "early-usage":
            yield json.dumps({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
        elif say.end == "error":
            yield json.dumps({"error": {"message": "engine died", "code": 500}})
        elif say.end != "cut":
            reason = "length" if len(deltas) > cap else "tool_calls" if say.tool_call else "stop"
            yield chunk({"index": 0, "delta": {}, "finish_reason": say.finish_reason or reason})
            yield chunk()
        yield "[DONE]"
