"""How long the largest requests and answers hold the event loop: python -m benchmarks.event_loop

Each case runs at its limit and at a tenth of it. Exits with 1 if the loop is held for over 100 ms.
"""

import argparse
import asyncio
import re
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import httpx2
import orjson
import uvicorn
import uvloop

from benchmarks.load import processes
from modi.config import PoolConfig
from modi.pool_file import STARTER_POOL, load_config
from modi.server.connection import BoundedProtocol
from modi.server.run import tune_collector
from modi.server.service import open_service

MAX_HELD_MS = 100
KEY = "benchmark"
BYTES, ANSWER_TOKENS = 1_000_000, 100_000
CHAT, HELLO = "/v1/chat/completions", [{"role": "user", "content": "Hello"}]


class Case(NamedTuple):
    path: str
    body: Callable[[float], dict[str, Any]]  # given a share of the limit
    status: int = 200
    has_long_answers: bool = False


def repeated(item: Any, share: float, most: int = BYTES) -> list[Any]:
    return [item] * int(share * min(most, BYTES // (len(orjson.dumps(item)) + 1)))


def text(piece: str, path: str = "/generate", **fields: Any) -> Case:
    return Case(path, lambda share: {"prompt": piece * int(share * BYTES / len(piece.encode())), **fields})


def chat(**fields: Any) -> dict[str, Any]:
    return {"model": "modi", "messages": HELLO, **fields}


def schema(share: float) -> dict[str, Any]:
    return {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(int(share * 35_000))}}


PARTS = [{"type": "text", "text": "a"}] * 200
CALL = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": '{"a": [1, 2, 3]}'}}
TOOL_USE = {"type": "tool_use", "id": "call_1", "name": "f", "input": {"a": [1, 2, 3]}}
MERGED = {"policy": "all", "fuser": "synthesize"}
LONG_RESPONSE = {
    "model": "modi",
    "input": "Hello",
    "max_output_tokens": ANSWER_TOKENS,
    "include": ["message.output_text.logprobs"],
}
CASES = {
    "English": text("The quick brown fox jumps over the lazy dog. "),
    "Japanese": text("いろはにほへと、ちりぬるを。"),
    "one-letter words": text("a b "),
    "punctuation": text("{[(<&$"),
    "a merged answer": text("Fox and dog. ", **MERGED),
    "a preview": text("Fox and dog. ", "/route", budget={"fraction": 1}),
    "2,048 messages": Case(
        CHAT, lambda share: chat(messages=repeated({"role": "user", "content": "word " * 90}, share, 2048))
    ),
    "content parts": Case(
        CHAT, lambda share: chat(messages=repeated({"role": "user", "content": PARTS}, share))
    ),
    "content parts, and a merged answer": Case(
        "/generate",
        lambda share: {"messages": repeated({"role": "user", "content": PARTS}, share), **MERGED},
    ),
    "tool calls": Case(
        CHAT,
        lambda share: chat(
            messages=[*HELLO, *repeated({"role": "assistant", "tool_calls": [CALL] * 8}, share)]
        ),
    ),
    "a tool's schema": Case(
        CHAT,
        lambda share: chat(
            tools=[{"type": "function", "function": {"name": "f", "parameters": schema(share)}}]
        ),
    ),
    "an unknown field": Case(
        CHAT, lambda share: chat(messages=[HELLO[0] | {"notes": repeated([[]], share)}])
    ),
    "Responses items": Case(
        "/v1/responses",
        lambda share: {
            "model": "modi",
            "input": repeated({"role": "user", "content": "word " * 90}, share, 2048),
        },
    ),
    "Messages blocks": Case(
        "/v1/messages",
        lambda share: chat(
            max_tokens=64,
            messages=[*HELLO, *repeated({"role": "assistant", "content": [TOOL_USE] * 8}, share), *HELLO],
        ),
    ),
    "bad content parts": Case(
        CHAT, lambda share: chat(messages=[{"role": "user", "content": repeated(0, share)}]), 400
    ),
    "long answers, and a vote": Case(
        "/generate", lambda share: {"prompt": "Hi", "policy": "all", "max_tokens": ANSWER_TOKENS}, 200, True
    ),
    "a long answer, with log-probabilities": Case(
        CHAT, lambda share: chat(logprobs=True, max_tokens=ANSWER_TOKENS), 200, True
    ),
    "a long answer, streamed": Case(
        CHAT, lambda share: chat(stream=True, max_tokens=ANSWER_TOKENS), 200, True
    ),
    "a long answer, with log-probabilities, streamed": Case(
        CHAT, lambda share: chat(logprobs=True, stream=True, max_tokens=ANSWER_TOKENS), 200, True
    ),
    "a long Response, with log-probabilities": Case("/v1/responses", lambda share: LONG_RESPONSE, 200, True),
    "a long Response, with log-probabilities, streamed": Case(
        "/v1/responses", lambda share: LONG_RESPONSE | {"stream": True}, 200, True
    ),
}


def pool_at(url: str, folder: str) -> PoolConfig:
    """The starter's router, over a vLLM, a hosted model, and a server that cannot count. All is captured."""
    names = [model.name for model in load_config().models]
    models = processes.three_models(f"{url}/v1", names=names)
    for model, provider in zip(models, ("vllm", "generic", "openai"), strict=True):
        model.update(provider=provider, tools=True)
    key = {"name": "team", "key": KEY, "quotas": [{"usd": 1000, "per": "day"}]}
    teams = {"api_keys": [key], "database": f"{folder}/modi.db", "capture": {"share": 1}}
    return PoolConfig.model_validate({"models": models, "router": STARTER_POOL.parent / "router", **teams})


def is_capturing() -> bool:
    return any("Autopilot._sample" in repr(task.get_coro()) for task in asyncio.all_tasks())


async def measure(pool: PoolConfig, case: Case, share: float) -> tuple[float, float]:
    """The loop's CPU milliseconds for the request, and the most of them between two of its turns."""
    body, runs = orjson.dumps(case.body(share)), []
    async with open_service(pool) as app:
        tune_collector()
        listener = socket.create_server(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{case.path}"
        server = uvicorn.Server(uvicorn.Config(app, http=BoundedProtocol, log_config=None, lifespan="off"))
        serving = asyncio.create_task(server.serve([listener]))
        headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
        with httpx2.Client(headers=headers, trust_env=False, timeout=60) as client:
            for _ in range(3):
                reply, turns = asyncio.create_task(asyncio.to_thread(client.post, url, content=body)), []
                while not reply.done() or is_capturing():
                    before = time.thread_time()
                    await asyncio.sleep(0.001)
                    turns.append(1e3 * (time.thread_time() - before))
                assert reply.result().status_code == case.status, reply.result().text[:500]
                runs.append((sum(turns), max(turns)))
        server.should_exit = True
        await serving
    return sorted(runs)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    only, longest_ms = parser.parse_args().only, 0.0
    print("| Case | A tenth, ms | The limit, ms | Ratio | Longest hold, ms |\n|---|--:|--:|--:|--:|")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        urls = {
            share: stack.enter_context(processes.worker(options=("--tokens", int(share * ANSWER_TOKENS)))).url
            for share in (0, 0.1, 1)
        }
        for name, case in CASES.items():
            if re.search(only, name):
                (tenth, _), (whole, held) = (
                    uvloop.run(measure(pool_at(urls[share * case.has_long_answers], folder), case, share))
                    for share in (0.1, 1)
                )
                print(
                    f"| {name} | {tenth:.0f} | {whole:.0f} | {whole / tenth:.1f} | {held:.0f} |", flush=True
                )
                longest_ms = max(longest_ms, held)
    sys.exit(longest_ms > MAX_HELD_MS)


if __name__ == "__main__":
    main()
