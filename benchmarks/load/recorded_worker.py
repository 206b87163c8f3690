"""A model server that streams recorded answers at once, so that cascades run as on real traffic."""

import argparse
import math
from functools import cache
from pathlib import Path

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from benchmarks.load.worker import event, serve
from modi.data.records import read_records

# Lengthens a recorded prompt by 2,000 tokens.
PADDING = "A shop sells apples by the crate, and its owner keeps careful count. " * 133


def answering(path: Path) -> Handler:
    records = {record.conversation.turns[-1].text: record for record in read_records(path)}

    @cache
    def stream(prompt: str, model: str, is_self_check: bool, with_logprobs: bool) -> bytes:
        answer = records[prompt.removeprefix(PADDING)].answer_of(model)
        text, logprob = answer.text, answer.mean_logprob
        if is_self_check:
            text, logprob = "Yes", math.log(max(answer.self_check or 0, 1e-9))
        pieces, events = [text[at : at + 4] for at in range(0, len(text), 4)], []
        for number, piece in enumerate(pieces, 1):
            choice, token = {"index": 0, "delta": {"content": piece}}, {"token": piece, "logprob": logprob}
            if with_logprobs and logprob is not None:
                choice["logprobs"] = {"content": [token | {"top_logprobs": [token] * is_self_check}]}
            events.append(event([choice], number))
        finish = event([{"index": 0, "delta": {}, "finish_reason": "stop"}], len(pieces))
        return b"".join([*events, finish, event([], len(pieces)), b"data: [DONE]\n\n"])

    async def chat(request: web.Request) -> web.Response:
        body = orjson.loads(await request.read())
        first, *later = body["messages"]
        answer = stream(first["content"], body["model"], bool(later), bool(body.get("logprobs")))
        return web.Response(body=answer, content_type="text/event-stream")

    return chat


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("seconds", type=float, help="ignored")
    parser.add_argument("records", type=Path)
    args = parser.parse_args()
    serve(answering(args.records), args.port)
