"""A strict fake of each kind of server: it refuses what the real one refuses, in the real one's words."""

import json
from dataclasses import dataclass, field

from aiohttp import web

from modi.core.chat_format import text_of
from tests.support.worker import Seen, Worker, count_tokens

MODEL = "served"
CONTEXT = 2048
OPENAI_FIELDS = set(
    """model messages audio frequency_penalty function_call functions logit_bias logprobs
    max_completion_tokens max_tokens metadata modalities n parallel_tool_calls prediction presence_penalty
    prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort response_format
    safety_identifier seed
    service_tier stop store stream stream_options temperature tool_choice tools
    top_logprobs top_p user verbosity""".split()  # noqa: SIM905
)


def refuse(message, status=400, **details):
    return web.json_response({"error": {"message": message, **details}}, status=status)


@dataclass
class Provider(Worker):
    """`calls` holds those that it took, and `refused` the bodies of the rest."""

    refused: list = field(default_factory=list)
    fetched: list = field(default_factory=list)  # the paths of its GET requests
    owner = "someone"
    reports_running_usage = False

    def refusal(self, body):
        raise NotImplementedError

    def prompt_tokens(self, body):
        return count_tokens(body["messages"]) + len(json.dumps(body.get("tools", ""))) // 4

    def routes(self):
        return {"/v1/models": {"data": [{"id": MODEL, "owned_by": self.owner}]}}

    def counted(self, path, body):
        return None

    def application(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._strict_chat)
        app.router.add_get("/{path:.*}", self._get)
        app.router.add_post("/{path:.*}", self._count)
        return app

    async def _get(self, request):
        self.fetched.append(request.path)
        return _or_404(self.routes().get(request.path))

    async def _count(self, request):
        return _or_404(self.counted(request.path, await request.json()))

    async def _strict_chat(self, request):
        body = await request.json()
        if (refusal := self.refusal(body)) is not None:
            self.refused.append(body)
            return refusal
        return await self._chat(request)

    async def _payloads(self, say, seen: Seen):
        seen.prompt_tokens = self.prompt_tokens(seen.body)
        is_running = self.reports_running_usage and seen.body["stream_options"].get("continuous_usage_stats")
        async for payload in super()._payloads(say, seen):
            chunk = {} if payload == "[DONE]" else json.loads(payload)
            if chunk.get("choices") and not is_running:
                payload = json.dumps({"choices": chunk["choices"]})
            yield payload


def _or_404(reply):
    return web.Response(status=404) if reply is None else web.json_response(reply)


class Vllm(Provider):
    """As 0.16.0 answered."""

    owner, reports_running_usage, spare = "vllm", True, 0

    def routes(self):
        return {"/v1/models": {"data": [{"id": MODEL, "owned_by": self.owner, "max_model_len": CONTEXT}]}}

    def counted(self, path, body):
        """Unlike the chat route, it passes over `reasoning_content`."""
        messages = [each | {"reasoning_content": ""} for each in body.get("messages", ())]
        return {"count": self.prompt_tokens(body | {"messages": messages})} if path == "/tokenize" else None

    def prompt_tokens(self, body):
        thinking = [each.get("reasoning") or each.get("reasoning_content", "") for each in body["messages"]]
        return super().prompt_tokens(body) + len("".join(thinking)) // 4

    def refusal(self, body):
        if self.prompt_tokens(body) + body["max_tokens"] + self.spare > CONTEXT:
            return refuse("The model's context length is only 2048 tokens", param="input_tokens", code=400)
        if not 0 < body.get("top_p", 1) <= 1:
            return refuse("top_p must be in (0, 1], got 0.0.", param="top_p", code=400)
        if body.get("reasoning_effort", "low") not in ("low", "medium", "high"):
            problem = {"loc": ("body", "reasoning_effort"), "input": body["reasoning_effort"]}
            return refuse(f"1 validation error: {problem}", param=None, code=400)
        if any(message["role"] == "developer" for message in body["messages"]):
            return refuse("Unexpected message role.", param=None, code=400)
        return None


class Sglang(Vllm):
    """By tokenizer_manager.py and sampling_params.py of 1.0.1, with speculative decoding on."""

    owner, spare = "sglang", 33


class LlamaCpp(Provider):
    """As build 9222 answered. It takes a `tool_choice` that names a function for `auto`."""

    used_up = ()

    async def _chat(self, request):
        """It drops a connection just after a stream, which the next call on it runs into."""
        if request.transport in self.used_up:
            request.transport.abort()
            return web.Response()
        self.used_up = (*self.used_up, request.transport)
        return await super()._chat(request)

    def routes(self):
        return {"/v1/models": {"data": [{"id": MODEL, "owned_by": "llamacpp", "meta": {"n_ctx": CONTEXT}}]}}

    def counted(self, path, body):
        if path == "/apply-template":
            return {"prompt": "x" * self.prompt_tokens(body)}
        return {"tokens": [1] * len(body.get("content", ""))} if path == "/tokenize" else None

    def refusal(self, body):
        if body.get("logprobs") and body.get("tools"):
            return refuse("logprobs is not supported with tools + stream", code=400)
        if "top_logprobs" in body and not body.get("logprobs"):
            return refuse("top_logprobs requires logprobs to be set to true", code=400)
        return None


class Ollama(Provider):
    """By openai/openai.go. It reads no `max_completion_tokens`."""

    def routes(self):
        return super().routes() | {"/api/version": {"version": "0.12.0"}}

    def refusal(self, body):
        return None if "max_tokens" in body else refuse("it would have had no cap", code=None)


class Tgi(Provider):
    """By router/src/lib.rs and validation.rs. What fails validation is told inside a stream of status 200."""

    def routes(self):
        return super().routes() | {"/info": {"max_total_tokens": CONTEXT}, "/health": {}}

    def counted(self, path, body):
        return {"tokenize_response": [{}] * self.prompt_tokens(body)} if path == "/chat_tokenize" else None

    def refusal(self, body):
        if isinstance(body.get("stop"), str) or "value" not in body.get("response_format", {"value": 0}):
            return web.Response(status=422, text="Failed to deserialize the JSON body into the target type")
        if body.get("top_p") is not None and not 0 < body["top_p"] < 1:
            problem = "`top_p` must be > 0.0 and < 1.0"
        elif len(body.get("stop", ())) > 4:
            problem = "`stop` supports up to 4 stop sequences"
        elif self.prompt_tokens(body) + body["max_tokens"] > CONTEXT:
            problem = f"`inputs` tokens + `max_new_tokens` must be <= {CONTEXT}"
        else:
            return None
        event = json.dumps(
            {"error": {"message": f"Input validation error: {problem}", "http_status_code": 422}}
        )
        return web.Response(text=f"data: {event}\n\n", content_type="text/event-stream")


class OpenAi(Provider):
    """A reasoning model, by the request types of OpenAI's client and its errors as users quote them."""

    owner, max_output_tokens = "system", 16384

    def refusal(self, body):
        unknown = [*(body.keys() - OPENAI_FIELDS)]
        unknown += [f"stream_options.{name}" for name in body["stream_options"] if name != "include_usage"]
        for name in unknown:
            return refuse(f"Unknown parameter: '{name}'.", param=name, code="unknown_parameter")
        for name in ("max_tokens", "top_p", "logprobs", "presence_penalty", "frequency_penalty", "stop"):
            if name in body:
                message = f"Unsupported parameter: '{name}' is not supported with this model."
                return refuse(message, param=name, code="unsupported_parameter")
        if body.get("temperature", 1) != 1:
            message = "Unsupported value: 'temperature' does not support this value."
            return refuse(message, param="temperature", code="unsupported_value")
        if (cap := body["max_completion_tokens"]) > self.max_output_tokens:
            message = f"max_tokens is too large: {cap}. This model supports at most 16384 completion tokens."
            return refuse(message, param="max_tokens", code="invalid_value")
        return None


class Xai(Provider):
    """It thinks unseen and outside the cap, and counts that in the total alone."""

    thinking_tokens = 3600

    def refusal(self, body):
        return None

    async def _payloads(self, say, seen):
        async for payload in super()._payloads(say, seen):
            if payload != "[DONE]" and (usage := json.loads(payload).get("usage")):
                usage["total_tokens"] = sum(usage.values()) + self.thinking_tokens
                payload = json.dumps({"choices": [], "usage": usage})
            yield payload


class Generic(Provider):
    """A host that lists its models as a bare array, as Together does, and takes nothing but plain chat."""

    def routes(self):
        return {"/v1/models": [{"id": MODEL, "context_length": CONTEXT}, {"id": "another"}]}

    def refusal(self, body):
        for name in (body.keys() - OPENAI_FIELDS) | (body["stream_options"].keys() - {"include_usage"}):
            return refuse(f"Extra inputs are not permitted: {name}", status=422)
        for message in body["messages"]:
            is_plain = message.keys() <= {"role", "content", "tool_calls", "tool_call_id"}
            if message["role"] == "developer" or message["content"] != text_of(message) or not is_plain:
                return refuse("Invalid messages", status=422)
        if self.prompt_tokens(body) + body["max_tokens"] > CONTEXT:
            return refuse("Input validation error: too many tokens", status=422)
        return None


PROVIDERS = {
    "vllm": Vllm,
    "llama.cpp": LlamaCpp,
    "ollama": Ollama,
    "sglang": Sglang,
    "tgi": Tgi,
    "openai": OpenAi,
    "generic": Generic,
}
PRICES = {"input": 2.5, "output": 10, "cached_input": 0.25}


def entry_for(provider, /, **keys):
    """What a hosted model needs: a name, URL, key and price."""
    return {"name": MODEL, "url": provider.url, "api_key": "sk-s3cret", "usd_per_million": PRICES, **keys}
