"""Google's Gemini API: `streamGenerateContent`."""

import mimetypes
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

import orjson

from modi.config import ModelConfig
from modi.core.answer import Usage, standard_reason
from modi.core.chat_format import given
from modi.core.conversation import Image, Text, ToolCall, ToolResult, Turn
from modi.providers.protocols.base import (
    LARGEST_THINKING_BUDGET,
    THINKING_BUDGETS,
    Adapter,
    Json,
    Protocol,
    cannot_send,
    count_in,
    inline_image,
    instructions_first,
    stream_error,
)
from modi.providers.protocols.chat import NO_SIGNATURE
from modi.providers.transcript import Transcript

_SAMPLING = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}
_OPTIONS = {name: f"{name} {own}{' Penalty' * ('penalty' in name)}" for name, own in _SAMPLING.items()} | {
    "stop": "stop",
    "reasoning_effort": "thinking Thinking Budget thinking_budget",
}
_LEVELS = {"none": "MINIMAL", "minimal": "MINIMAL", "low": "LOW", "medium": "MEDIUM"}
_YOUTUBE = re.compile(r"https?://([^/]*[.@])?youtu(be[\w-]*\.|\.be\b)", re.IGNORECASE)
_FILTERS = ("BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "IMAGE_SAFETY")


class Gemini(Protocol):
    def path(self, config: ModelConfig) -> str:
        name = config.model_id if "/" in config.model_id else f"models/{config.model_id}"
        return f"/{quote(name)}:streamGenerateContent?alt=sse"

    def body(self, adapter: Adapter) -> Json:
        call, conversation = adapter.call, adapter.call.conversation
        system: list[Json] = []
        contents: list[Json] = []
        names: dict[str, str] = {}  # of the tools that were called, by id
        for turn in instructions_first(conversation.turns):
            names |= {each.id: each.name for each in turn.parts_of(ToolCall)}
            role = "model" if turn.role == "assistant" else "user"
            parts = _model_parts(adapter, turn) if role == "model" else list(_parts(turn, names))
            if turn.is_instruction:
                system += parts
            elif contents and contents[-1]["role"] == role:
                contents[-1]["parts"] += parts
            elif parts:
                contents.append({"role": role, "parts": parts})
        for content in contents:  # the results of a turn's calls must stand together, before their images
            content["parts"].sort(key=lambda part: "functionResponse" not in part)
        if not contents:
            system, contents = [], [{"role": "user", "parts": system}]
        effort = call.options.get("reasoning_effort")
        takes_level = bool(effort) and adapter.tries(
            "thinking level", "level", "thinking_level", when=str(effort)
        )
        options, wanted = adapter.options(call.options, _OPTIONS), conversation.output_format
        generation = given(
            maxOutputTokens=call.max_tokens,
            candidateCount=1,
            stopSequences=call.stops or None,
            responseMimeType="application/json" if wanted else None,
            responseJsonSchema=wanted and wanted.schema,
            thinkingConfig=_thinking(options.get("reasoning_effort"), takes_level),
            **{own: options.get(name) for name, own in _SAMPLING.items()},
        )
        body = given(systemInstruction={"parts": system} if system else None, generationConfig=generation)
        return adapter.over_extra_body(body | {"contents": contents} | _tools(adapter))

    def read_event(self, event: Json, transcript: Transcript, adapter: Adapter) -> None:
        if event.get("error"):
            raise stream_error(event, transcript)
        transcript.began = True
        for candidate in (event.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                _read_part(part, transcript, keeps_signature=bool(adapter.call.conversation.tools))
            if reason := candidate.get("finishReason"):
                transcript.finish_reason = "content_filter" if reason in _FILTERS else standard_reason(reason)
        if (event.get("promptFeedback") or {}).get("blockReason"):
            transcript.finish_reason = "content_filter"
        usage = event.get("usageMetadata")
        if prompt := count_in(usage, "promptTokenCount"):
            thinking = count_in(usage, "thoughtsTokenCount")
            cached = count_in(usage, "cachedContentTokenCount")
            written = count_in(usage, "candidatesTokenCount") + thinking
            transcript.usage = Usage(prompt, written, min(cached, prompt), thinking)


def _parts(turn: Turn, names: Mapping[str, str]) -> Iterator[Json]:
    for part in turn.parts:
        if isinstance(part, ToolResult):
            response = {"error" if turn.extra.get("is_error") else "output": turn.text}
            result = {"id": part.call_id, "name": names.get(part.call_id, "tool"), "response": response}
            yield from ({"functionResponse": result}, *map(_image, turn.parts_of(Image)))
        elif isinstance(part, Image):
            yield _image(part)
        elif isinstance(part, Text) and part.text:
            yield {"text": part.text}


def _image(image: Image) -> Json:
    if inline := inline_image(image):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    media_type = mimetypes.guess_type(image.url.partition("?")[0])[0] or "image/jpeg"
    if not media_type.startswith("image/") or _YOUTUBE.match(image.url):  # it would read and bill all of it
        raise cannot_send("image_url", "is the address of a video or a document, which no budget could hold")
    return {"fileData": {"mimeType": media_type, "fileUri": image.url}}


def _model_parts(adapter: Adapter, turn: Turn) -> list[Json]:
    """An assistant's turn as parts. A signature belongs to the part that follows it, or else to the last."""
    parts: list[Json] = []
    signed: Json = {}
    for part in adapter.in_order(turn):
        if isinstance(part, dict):
            signed = {"thoughtSignature": str(part.get("signature"))}
        elif isinstance(part, ToolCall):
            arguments = {} if part.parsed_arguments is None else orjson.Fragment(part.arguments)
            parts.append({"functionCall": {"id": part.id, "name": part.name, "args": arguments}, **signed})
            signed = {}
        elif part.text:
            parts.append({"text": part.text, **signed})
            signed = {}
    if parts:
        parts[-1] = signed | parts[-1]
    if first_call := next((part for part in parts if "functionCall" in part), None):
        first_call.setdefault("thoughtSignature", NO_SIGNATURE)
    return parts


def _tools(adapter: Adapter) -> Json:
    conversation, choice = adapter.call.conversation, adapter.call.conversation.tool_choice
    if not conversation.tools:
        return {}
    if choice.parallel is False:
        adapter.left_out.add("parallel_tool_calls")
    declarations = [
        given(name=tool.name, description=tool.description, parametersJsonSchema=tool.parameters or None)
        for tool in conversation.tools
    ]
    mode = {"required": "ANY", "none": "NONE"}.get(choice.mode or "", "VALIDATED" if choice.names else "AUTO")
    calling = given(mode=mode, allowedFunctionNames=choice.names or None)
    return {
        "tools": [{"functionDeclarations": declarations}],
        "toolConfig": {"functionCallingConfig": calling},
    }


def _thinking(effort: object, takes_level: bool) -> Json | None:
    if not effort:
        return None
    if takes_level:
        return {"thinkingLevel": _LEVELS.get(str(effort), "HIGH"), "includeThoughts": effort != "none"}
    budget = 0 if effort == "none" else THINKING_BUDGETS.get(str(effort), LARGEST_THINKING_BUDGET)
    return {"thinkingBudget": budget, "includeThoughts": effort != "none"}


def _read_part(part: Json, transcript: Transcript, keeps_signature: bool) -> None:
    if keeps_signature and (signature := part.get("thoughtSignature")):
        transcript.add_signed({"type": "signature", "signature": signature})
    if call := part.get("functionCall"):
        arguments = orjson.dumps(call.get("args") or {}).decode()
        transcript.add_tool_call(
            len(transcript.tool_calls), str(call.get("id") or ""), str(call["name"]), arguments
        )
    elif text := part.get("text"):
        (transcript.add_reasoning if part.get("thought") else transcript.add_text)(str(text))
