"""Google's Gemini API: `streamGenerateContent`."""

import mimetypes
import re
from functools import partial
from urllib.parse import quote

import orjson

from modi.core.answer import Usage, standard_reason
from modi.core.chat_format import given
from modi.core.conversation import Image, Text, ToolCall, ToolResult, Turn
from modi.providers.protocols import base
from modi.providers.protocols.base import Json, Protocol, cannot_send, count_in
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
# The options that it takes, each with the words by which a refusal names it.
_OPTIONS = {name: f"{name} {own}" for name, own in _SAMPLING.items()} | {
    "presence_penalty": "presence_penalty presencePenalty Penalty",
    "frequency_penalty": "frequency_penalty frequencyPenalty Penalty",
    "stop": "stop",
    "reasoning_effort": "thinking Thinking Budget thinking_budget",
}
_LEVELS = {"none": "MINIMAL", "minimal": "MINIMAL", "low": "LOW", "medium": "MEDIUM"}
_MODES: dict[str | None, str] = {"required": "ANY", "none": "NONE"}
_YOUTUBE = re.compile(r"https?://([^/]*[.@])?youtu(be[\w-]*\.|\.be\b)", re.IGNORECASE)
_FILTERS = ("BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "IMAGE_SAFETY")


class Gemini(Protocol):
    def path(self) -> str:
        name = self.config.model_id
        return f"/{quote(name if '/' in name else f'models/{name}')}:streamGenerateContent?alt=sse"

    def body(self) -> Json:
        call, wanted = self.call, self.call.conversation.output_format
        system, contents = self.alternating(partial(self._parts, {}), "model", "parts")
        for content in contents:  # the results of a turn's calls must stand together, before their images
            content["parts"].sort(key=lambda part: "functionResponse" not in part)
        effort = call.options.get("reasoning_effort")
        takes_level = effort and self.tries("thinking level", "level", "thinking_level", when=str(effort))
        options = self.options(call.options, _OPTIONS)
        generation = given(**{own: options.get(name) for name, own in _SAMPLING.items()})
        generation |= given(
            maxOutputTokens=call.max_tokens, candidateCount=1, stopSequences=call.stops or None
        )
        if wanted:
            generation |= given(responseMimeType="application/json", responseJsonSchema=wanted.schema)
        if options.get("reasoning_effort"):
            level = {"thinkingLevel": _LEVELS.get(str(effort), "HIGH")}
            amount = level if takes_level else {"thinkingBudget": base.thinking_budget(effort)}
            generation["thinkingConfig"] = {**amount, "includeThoughts": effort != "none"}
        body = given(systemInstruction={"parts": system} if system else None, generationConfig=generation)
        return self.over_extra_body(body | {"contents": contents} | self._tools())

    def _parts(self, names: dict[str, str], turn: Turn) -> list[Json]:
        """A turn as parts. `names` gathers those of the tools that were called, by the id of the call."""
        parts: list[Json] = []
        signed: Json = {}  # it belongs to the part that follows it, or else to the last
        for part in self.in_order(turn) if turn.role == "assistant" else turn.parts:
            if isinstance(part, dict):
                signed = {"thoughtSignature": str(part.get("signature"))}
            elif isinstance(part, ToolCall):
                call = {"id": part.id, "name": part.name, "args": base.arguments_object(part)}
                parts.append({"functionCall": call, **signed})
                names[part.id], signed = part.name, {}
            elif isinstance(part, ToolResult):
                response = {"error" if turn.extra.get("is_error") else "output": turn.text}
                result = {"id": part.call_id, "name": names.get(part.call_id, "tool"), "response": response}
                parts += [{"functionResponse": result}, *map(_image, turn.parts_of(Image))]
            elif isinstance(part, Image):
                parts.append(_image(part))
            elif isinstance(part, Text) and part.text:
                parts.append({"text": part.text, **signed})
                signed = {}
        if parts:
            parts[-1] = signed | parts[-1]
        if first_call := next((part for part in parts if "functionCall" in part), None):
            first_call.setdefault("thoughtSignature", NO_SIGNATURE)
        return parts

    def _tools(self) -> Json:
        tools, choice = self.call.conversation.tools, self.call.conversation.tool_choice
        if not tools:
            return {}
        if choice.parallel is False:
            self.left_out.add("parallel_tool_calls")
        declared = [
            given(name=tool.name, description=tool.description, parametersJsonSchema=tool.parameters or None)
            for tool in tools
        ]
        mode = _MODES.get(choice.mode, "VALIDATED" if choice.names else "AUTO")
        config = {"functionCallingConfig": given(mode=mode, allowedFunctionNames=choice.names or None)}
        return {"tools": [{"functionDeclarations": declared}], "toolConfig": config}

    def read_event(self, event: Json, transcript: Transcript) -> None:
        if event.get("error"):
            raise self.stream_error(event)
        transcript.began = True
        candidate = (event.get("candidates") or [{}])[0]
        for part in (candidate.get("content") or {}).get("parts") or ():
            if self.call.conversation.tools and (signature := part.get("thoughtSignature")):
                transcript.add_signed({"type": "signature", "signature": signature})
            if call := part.get("functionCall"):
                call_id, arguments = str(call.get("id") or ""), orjson.dumps(call.get("args") or {}).decode()
                transcript.add_tool_call(len(transcript.tool_calls), call_id, str(call["name"]), arguments)
            elif text := part.get("text"):
                (transcript.add_reasoning if part.get("thought") else transcript.add_text)(str(text))
        if reason := candidate.get("finishReason"):
            transcript.finish_reason = "content_filter" if reason in _FILTERS else standard_reason(reason)
        if (event.get("promptFeedback") or {}).get("blockReason"):
            transcript.finish_reason = "content_filter"
        usage = event.get("usageMetadata")
        if prompt := count_in(usage, "promptTokenCount"):
            cached = count_in(usage, "cachedContentTokenCount")
            thinking = count_in(usage, "thoughtsTokenCount")
            written = count_in(usage, "candidatesTokenCount") + thinking
            transcript.set_usage(Usage(prompt, written, min(cached, prompt), thinking))


def _image(image: Image) -> Json:
    if inline := base.inline_image(image):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    media_type = mimetypes.guess_type(image.url.partition("?")[0])[0] or "image/jpeg"
    if not media_type.startswith("image/") or _YOUTUBE.match(image.url):  # it would read and bill all of it
        raise cannot_send("image_url", "is the address of a video or a document, which no budget could hold")
    return {"fileData": {"mimeType": media_type, "fileUri": image.url}}
