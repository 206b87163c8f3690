"""Fakes of the APIs that have a protocol of their own. Each checks a body against its official SDK's types,
signs its thinking, and wants that back as its provider documents."""

import base64
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from aiohttp import web
from pydantic import TypeAdapter, ValidationError

from tests.support.providers import MODEL, OpenAi, refuse
from tests.support.worker import Say, Seen, Worker

KEY = "sk-s3cret"
IMAGE_TOKENS = 4000
adapter_for = cache(TypeAdapter)


def pieces(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def plain(value):
    """Without cache marks and the data of images, which are not read as text."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items() if key not in ("cache_control", "data")}
    return list(map(plain, value)) if isinstance(value, list) else value


def num_tokens(value):
    text = json.dumps(plain(value))
    return len(text) // 4 + IMAGE_TOKENS * text.count("image/png")


def signature_of(*values):
    return base64.b64encode(hashlib.sha256(json.dumps(plain(list(values))).encode()).digest()).decode()


def validate(kind, body):
    """The SDKs type their lists as iterables, which pydantic checks only as they are read."""

    def read(value):
        if isinstance(value, dict | list | Iterator):
            for each in value.values() if isinstance(value, dict) else value:
                read(each)

    read(adapter_for(kind).validate_python(body))
    if unknown := body.keys() - kind.__annotations__.keys():
        raise ValueError(f"{unknown.pop()}: Extra inputs are not permitted")


@dataclass
class Call(Seen):
    cached_tokens: int = 0
    written_tokens: int = 0
    limit: int = 0

    @property
    def cap(self):
        return self.limit

    @property
    def usd(self):
        """At the prices of `entry_for`, with a quarter more for what is written to the cache."""
        read = self.prompt_tokens - 0.9 * self.cached_tokens + 0.25 * self.written_tokens
        return (2.5 * read + 10 * self.completion_tokens) / 1e6


@dataclass
class Vendor(Worker):
    """`check` raises ValueError for a body that is refused. `events` yields those of the answer."""

    refused: list = field(default_factory=list)
    cached: set = field(default_factory=set)

    def application(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_get(f"{self.base}/models", self._list)
        app.router.add_post(self.base + self.route, self._answer)
        return app

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}{self.base}"

    async def _list(self, request):
        return web.json_response(self.models) if self.is_signed_in(request.headers) else refuse("key", 401)

    async def _answer(self, request):
        call = Call(await request.json(), {name.lower(): value for name, value in request.headers.items()})
        if not self.is_signed_in(request.headers):
            return refuse("key", 401)
        try:
            self.check(call)
        except (ValueError, ValidationError) as error:
            self.refused.append(str(error))
            return refuse(str(error), type="invalid_request_error")
        say = self.script(call) if callable(self.script) else self.script
        if say.status != 200:
            return web.json_response({"error": say.error}, status=say.status)
        self.calls.append(call)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in say.raw or self.events(call, *self._within_the_cap(say, call)):
            name = f"event: {event['type']}\n" if "type" in event else ""
            await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return response

    def _within_the_cap(self, say: Say, call):
        """The pieces of thinking, text and arguments; the tool's name; and whether the cap cut them."""
        name, arguments = say.tool_call or (None, "")
        kept = []
        for wanted in map(pieces, (say.thinking, say.text, arguments)):
            kept.append(wanted[: call.cap - call.completion_tokens])
            call.completion_tokens += len(kept[-1])
        is_cut = "".join(each for part in kept for each in part) != say.thinking + say.text + arguments
        return *kept, name, is_cut


class Claude(Vendor):
    base, route, name = "/v1", "/messages", "anthropic"
    models = {"data": [{"id": MODEL, "type": "model", "max_input_tokens": 200_000, "max_tokens": 64_000}]}
    thinks_adaptively = True

    def is_signed_in(self, headers):
        if headers.get("anthropic-version") == "2026-10-21":  # as its SDK signs in
            return headers.get("authorization") == f"Bearer {KEY}"
        return headers.get("x-api-key") == KEY and "anthropic-version" in headers

    def check(self, call):
        from anthropic.types.message_create_params import MessageCreateParamsStreaming

        body, call.limit = call.body, call.body["max_tokens"]
        if "temperature" in body:
            raise ValueError("`temperature` is deprecated for this model.")
        validate(MessageCreateParamsStreaming, body)
        thinking = body.get("thinking", {})
        if thinking.get("type") == "adaptive" and not self.thinks_adaptively:
            raise ValueError("adaptive thinking is not supported on this model")
        if not 1024 <= thinking.get("budget_tokens", 1024) < max(call.cap, 1025):
            raise ValueError("`max_tokens` must be greater than `thinking.budget_tokens`")
        if "minimum" in str(body.get("output_config")):
            raise ValueError(
                "output_config.format.schema: For 'integer' type, property 'minimum' is not supported"
            )
        blocks = [*body.get("tools", ()), *body.get("system", ())]
        for message in body["messages"]:
            for block in message["content"]:
                if block["type"] == "thinking" and block["signature"] != signature_of(
                    blocks, block["thinking"]
                ):
                    raise ValueError(
                        "Invalid `signature` in `thinking` block. It is bound to another conversation."
                    )
                if not block.get("text", "x").strip() or "." in block.get("id", ""):
                    raise ValueError("text content blocks must be non-empty, and ids match a pattern")
                blocks.append(block)
        marks = [at + 1 for at, block in enumerate(blocks) if "cache_control" in str(block)]
        if len(marks) > 4:
            raise ValueError("A maximum of 4 blocks with cache_control may be provided.")
        call.blocks, call.prompt_tokens = blocks, num_tokens(blocks)
        hits = [
            end for end in range(1, max(marks, default=0) + 1) if signature_of(blocks[:end]) in self.cached
        ]
        call.cached_tokens = num_tokens(blocks[: max(hits, default=0)])
        call.written_tokens = num_tokens(blocks[: max(marks, default=0)]) - call.cached_tokens
        self.cached |= {signature_of(blocks[:end]) for end in marks}

    def events(self, call, thinking, text, arguments, name, is_cut):
        usage = {
            "input_tokens": call.prompt_tokens - call.cached_tokens - call.written_tokens,
            "cache_read_input_tokens": call.cached_tokens,
            "cache_creation_input_tokens": call.written_tokens,
            "output_tokens": 1,
        }
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "content": []}
        yield {"type": "message_start", "message": message | {"usage": usage}}
        yield {"type": "ping"}
        signed = {"type": "signature_delta", "signature": signature_of(call.blocks, "".join(thinking))}
        blocks = [
            thinking
            and (
                {"type": "thinking", "thinking": "", "signature": ""},
                [*({"type": "thinking_delta", "thinking": each} for each in thinking), signed],
            ),
            text and ({"type": "text", "text": ""}, [{"type": "text_delta", "text": each} for each in text]),
            name
            and (
                {"type": "tool_use", "id": f"toolu_{len(self.calls)}", "name": name, "input": {}},
                [{"type": "input_json_delta", "partial_json": each} for each in ("", *arguments)],
            ),
        ]
        for index, (block, deltas) in enumerate(filter(None, blocks)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": each} for each in deltas)
            yield {"type": "content_block_stop", "index": index}
        stop = next(iter(call.body.get("stop_sequences", ())), None)
        reason = "max_tokens" if is_cut else "tool_use" if name else "stop_sequence" if stop else "end_turn"
        usage = {
            "output_tokens": call.completion_tokens,
            "output_tokens_details": {"thinking_tokens": len(thinking)},
        }
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": reason, "stop_sequence": stop},
            "usage": usage,
        }
        yield {"type": "message_stop"}

    def thinking_in(self, call):
        return [block for block in call.blocks if block.get("type") == "thinking"]


class Gpt(Vendor):
    """A model that is served by Responses alone. It caches unasked."""

    base, route, name = "/v1", "/responses", "openai"
    models = {"data": [{"id": MODEL, "owned_by": OpenAi.owner}]}

    def is_signed_in(self, headers):
        return headers.get("authorization") == f"Bearer {KEY}"

    def check(self, call):
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

        body, call.limit = call.body, call.body["max_output_tokens"]
        validate(ResponseCreateParamsStreaming, body)
        if "temperature" in body:
            raise ValueError("Unsupported parameter: 'temperature' is not supported with this model.")
        if call.cap < 16 or body["store"] or body["service_tier"] != "default":
            raise ValueError("it would not have cost the listed price")
        if any(item["encrypted_content"] != signature_of(item["id"]) for item in self.thinking_in(call)):
            raise ValueError("The encrypted content could not be verified.")
        items = [*body.get("tools", ()), *body["input"]]
        hits = [end for end in range(1, len(items) + 1) if signature_of(items[:end]) in self.cached]
        call.prompt_tokens, call.cached_tokens = num_tokens(items), num_tokens(items[: max(hits, default=0)])
        call.written_tokens = call.prompt_tokens - call.cached_tokens
        self.cached.add(signature_of(items))

    def events(self, call, thinking, text, arguments, name, is_cut):
        for number, (kind, fields) in enumerate(self._events(call, thinking, text, arguments, name, is_cut)):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}

    def _events(self, call, thinking, text, arguments, name, is_cut):
        response = {"id": "resp_1", "object": "response", "created_at": 1, "model": MODEL, "output": []}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "access_programs": None}
        yield "created", {"response": response}
        number, items = len(self.calls), []
        if thinking:
            item = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
            items.append((item, {"encrypted_content": signature_of(item["id"])}, "", [], {}))
        if text:
            part = {"type": "output_text", "text": "".join(text), "annotations": []}
            item = {
                "type": "message",
                "id": "msg_1",
                "role": "assistant",
                "status": "completed",
                "content": [],
            }
            item["phase"] = "commentary" if name else "final_answer"
            items.append(
                (item, {"content": [part]}, "output_text", text, {"content_index": 0, "logprobs": []})
            )
        if name:
            item = {
                "type": "function_call",
                "id": "fc_1",
                "call_id": f"call_{number}",
                "name": name,
                "arguments": "",
            }
            items.append((item, {"arguments": "".join(arguments)}, "function_call_arguments", arguments, {}))
        for index, (item, rest, kind, deltas, more) in enumerate(items):
            yield "output_item.added", {"output_index": index, "item": item}
            for delta in deltas:
                yield f"{kind}.delta", {"output_index": index, "item_id": item["id"], "delta": delta, **more}
            yield "output_item.done", {"output_index": index, "item": item | rest}
        response = response | {"output": [item | rest for item, rest, *_ in items]}
        response["usage"] = {
            "input_tokens": call.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": call.cached_tokens,
                "cache_write_tokens": call.written_tokens,
            },
            "output_tokens": call.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": len(thinking)},
            "total_tokens": call.prompt_tokens + call.completion_tokens,
        }
        response["incomplete_details"] = {"reason": "max_output_tokens"} if is_cut else None
        yield "incomplete" if is_cut else "completed", {"response": response}

    def thinking_in(self, call):
        return [item for item in call.body["input"] if item.get("type") == "reasoning"]


class Azure(Gpt):
    """It lists the models that could be deployed, not the deployments."""

    base, name, models = "/openai/v1", "azure", {"data": [{"id": "gpt-6-sol", "max_model_len": 9}]}


class Gemini(Vendor):
    base, route, name = "/v1beta", f"/models/{MODEL}:streamGenerateContent", "gemini"
    models = {"models": [{"name": f"models/{MODEL}", "inputTokenLimit": 200_000, "outputTokenLimit": 64_000}]}

    def is_signed_in(self, headers):
        return headers.get("x-goog-api-key") == KEY

    def check(self, call):
        from google.genai import types

        body, call.limit = call.body, call.body["generationConfig"]["maxOutputTokens"]
        kinds = {
            "contents": list[types.Content],
            "systemInstruction": types.Content,
            "generationConfig": types.GenerationConfig,
            "tools": list[types.Tool],
            "toolConfig": types.ToolConfig,
        }
        for name, value in body.items():
            adapter_for(kinds[name]).validate_json(json.dumps(value))
        for content in body["contents"]:
            first = next((part for part in content["parts"] if "functionCall" in part), None)
            good = first and ("skip_thought_signature_validator", signature_of(first["functionCall"]["args"]))
            if first and first.get("thoughtSignature") not in good:
                raise ValueError("Function call is missing a thought_signature in functionCall parts.")
        call.prompt_tokens = num_tokens([body.get("systemInstruction"), body.get("tools"), body["contents"]])
        call.cached_tokens = call.prompt_tokens // 2 * (len(body["contents"]) > 1)

    def events(self, call, thinking, text, arguments, name, is_cut):
        usage = {"promptTokenCount": call.prompt_tokens}
        parts = [{"text": each} for each in text]
        if name and not is_cut:
            given = json.loads("".join(arguments))
            parts.append(
                {"functionCall": {"name": name, "args": given}, "thoughtSignature": signature_of(given)}
            )
        for part in parts:
            yield {"candidates": [{"content": {"role": "model", "parts": [part]}}], "usageMetadata": usage}
        usage = usage | {
            "cachedContentTokenCount": call.cached_tokens,
            "thoughtsTokenCount": len(thinking),
            "candidatesTokenCount": call.completion_tokens - len(thinking),
        }
        yield {"candidates": [{"finishReason": "MAX_TOKENS" if is_cut else "STOP"}], "usageMetadata": usage}

    def thinking_in(self, call):
        parts = [part for content in call.body["contents"] for part in content["parts"]]
        return [part for part in parts if not part.get("thoughtSignature", "skip").startswith("skip")]
