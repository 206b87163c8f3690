"""OpenAI's Chat Completions, which self-hosted servers and most hosted ones speak."""

from dataclasses import replace
from typing import Any

import orjson

from modi.core.answer import NO_USAGE, WHOLE, Usage, standard_reason
from modi.core.chat_format import THINKING_KEYS, chat_fields, chat_tool_call, given
from modi.core.conversation import Conversation, Image, Text, Thinking, ToolCall, ToolResult, Turn
from modi.providers.dialects import EXTENSIONS
from modi.providers.protocols import base
from modi.providers.protocols.base import MAX_REPORTED_TOKENS, Json, Protocol, count_in
from modi.providers.tokens import STANDARD_KEYS
from modi.providers.transcript import Transcript

# What Gemini takes in place of a signature, on a call that it did not make.
NO_SIGNATURE = "skip_thought_signature_validator"
MIN_LOGPROB = -30.0  # vLLM writes -9999 for a token that it has no figure for
_LEAST_TOP_P = 1e-6
_MAX_OPENAI_CALL_ID = 40
# The client's own keys of a message that go on. Others may be billed, and no count is known to cover them.
_PASSED_KEYS = ("name", "refusal", "prefix", "partial")
_CACHE_HITS = ("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens", "num_cached_tokens")

# All that a hosted model is sent: what is known to be billed as plain tokens, at the listed price.
_PRICED_FIELDS = EXTENSIONS | {
    *("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias"),
    *("logprobs", "top_logprobs", "user", "metadata", "store", "prediction"),
}
_CACHE_MODES: tuple[Json, ...] = ({}, {"mode": "implicit"}, {"mode": "explicit"})
# The fields that can raise the price, and the values of each that do not.
_PRICED_VALUES: dict[str, tuple[Any, ...]] = {
    "service_tier": ("default", "flex"),
    "prompt_cache_retention": ("in_memory", "in-memory"),
    "prompt_cache_options": (*_CACHE_MODES, *(mode | {"ttl": "30m"} for mode in _CACHE_MODES)),
    "cache_control": (),
    "speed": ("standard",),
}
_PRICED_BREAKPOINTS = ({"mode": "explicit"}, {"mode": "explicit", "ttl": "30m"})
# Ways to ask for thinking, which lies within the cap. They may hold nothing else.
_THINKING_FIELDS = ("reasoning", "thinking", "enable_thinking", "include_reasoning", "reasoning_format")
_THINKING_SETTINGS = {"type", "effort", "enabled", "exclude", "summary"}


class OpenAiProtocol(Protocol):
    """What OpenAI's two protocols share: only what costs the listed price is sent."""

    def require_priced(self) -> None:
        """Refuse an option that a hosted model may charge more for. Leaving it out may change the meaning."""
        for name, value in self.call.options.items():
            is_plain = not isinstance(value, dict) or value.keys() <= _THINKING_SETTINGS
            is_priced = name in _PRICED_FIELDS or (name in _THINKING_FIELDS and is_plain)
            if not is_priced and self.config.extra_body.get(name) != value:
                why = "may cost more than the listed price, so no budget could hold"
                advice = "leave it out, or put it in the model's `extra_body` with prices to match"
                raise base.cannot_send(name, f"{why}; {advice}")

    def at_listed_price(self, asked: Json) -> Json:
        """The options without the tiers and cache lifetimes that may cost more."""
        extra_body = self.config.extra_body
        sent = {name: value for name, value in asked.items() if value in _PRICED_VALUES.get(name, (value,))}
        if asked.get("service_tier") == "auto" and not self.dialect.hosted:  # the same as naming none
            sent["service_tier"] = "auto"
        # The pool file's prices are for the pool file's choices.
        sent |= {name: extra_body[name] for name in _PRICED_VALUES if name in extra_body}
        if self.dialect.standard_tier and sent.get("service_tier", "default") == "default":
            sent.pop("service_tier", None)
            sent |= self.standard_tier()
        self.left_out |= {name for name in asked if asked[name] not in ("auto", sent.get(name, "default"))}
        return sent

    def with_marks(self, block: Json, part: Text | Image) -> Json:
        """The block with its part's cache marks: also OpenAI's own kind, unless for a dearer lifetime."""
        mark = part.extra.get("prompt_cache_breakpoint")
        if mark in _PRICED_BREAKPOINTS and self.dialect.hosted:
            block["prompt_cache_breakpoint"] = mark
        elif mark:
            self.left_out.add("prompt_cache_breakpoint")
        return self.marked(block, part.extra)


class Chat(OpenAiProtocol):
    def path(self) -> str:
        return "/chat/completions"

    def body(self) -> Json:
        stream_options = {"include_usage": True}
        # Running usage is the only count there is for a call that is broken off.
        if self.dialect.running_usage and self.tries("continuous_usage_stats"):
            stream_options["continuous_usage_stats"] = True
        if self.dialect.hosted:
            self.require_priced()
        cap = {self.dialect.cap_field: self.call.max_tokens}
        return self.prompt_body() | cap | {"stream": True, "stream_options": stream_options}

    def prompt_body(self) -> Json:
        """The body without its controls, which is also what a worker is asked to count."""
        config, fields = self.config, self._fields()
        # A server of unknown kind may be a gateway to a hosted model.
        may_be_dear = self.dialect.name == "generic" and not _PRICED_VALUES.keys().isdisjoint(fields)
        if self.dialect.hosted or (may_be_dear and config.usd_per_million):
            fields = self.at_listed_price(fields)
        return {**config.extra_body, **fields, "model": config.model_id, "messages": self._messages()}

    def _fields(self) -> Json:
        call, dialect, conversation = self.call, self.dialect, self.call.conversation
        choice, wanted = conversation.tool_choice, conversation.output_format
        if not (call.options or conversation.tools or wanted):
            return {}
        if choice.names and not (dialect.named_tool_choice if choice.forces_one else dialect.allowed_tools):
            conversation = Conversation((), self.chosen_tools(), replace(choice, names=()), wanted)
        fields = {**call.options, **chat_fields(conversation)}
        if conversation.tools:
            fields["tools"] = [
                self.marked({"type": "function", "function": t.signature | given(strict=t.strict)}, t.extra)
                for t in conversation.tools
            ]
            if not (dialect.logprobs_with_tools or call.needs_logprobs):
                fields = {name: value for name, value in fields.items() if not name.endswith("logprobs")}
        fields = self.options(fields)
        if dialect.top_p_above_zero and fields.get("top_p") == 0:
            fields["top_p"] = _LEAST_TOP_P
        if dialect.top_p_below_one and fields.get("top_p") == 1:
            fields["top_p"] = None
        if dialect.stop_as_list and "stop" in fields:
            fields["stop"] = call.stops
        if dialect.format_as_grammar and wanted and "value" not in wanted.extra:
            fields["response_format"] = {"type": "json", "value": wanted.schema or {"type": "object"}}
        return fields

    def _messages(self) -> list[Json]:
        config, dialect, turns = self.config, self.dialect, self.call.conversation.turns
        has_role = dialect.developer_role if config.developer_role is None else config.developer_role
        messages: list[Json] = []
        shown: tuple[Text | Image, ...] = ()  # a tool's images, which only a user's message can hold
        for turn in turns if dialect.developer_role else base.instructions_first(turns, not has_role):
            if shown and turn.role == "user":
                turn, shown = Turn("user", (*shown, *turn.parts), turn.extra), ()
            elif shown and turn.role != "tool":
                messages.append(self._message(Turn("user", shown)))
                shown = ()
            messages.append(self._message(turn))
            if turn.role == "developer" and not has_role:
                messages[-1]["role"] = "system"  # a template that lacks the role may drop the message
            elif turn.role == "tool" and (images := list(turn.parts_of(Image))):
                call_id = messages[-1].get("tool_call_id", "")[:64]
                shown += (Text(f"From the result of tool call {call_id}:"), *images)
        if shown:
            messages.append(self._message(Turn("user", shown)))
        if self.call.conversation.tools:
            self._add_placeholders([each for each in messages if each["role"] == "assistant"])
        unusual = set[str]().union(*messages).difference(STANDARD_KEYS)
        unusual |= {"content" for each in messages if isinstance(each["content"], list)}
        if unusual and not self.tries("message extras", when=frozenset(unusual)):
            return [_flat({key: each[key] for key in STANDARD_KEYS if key in each}) for each in messages]
        return messages if dialect.content_parts else list(map(_flat, messages))

    def _message(self, turn: Turn) -> Json:
        if len(turn.parts) == 1 and type(text := turn.parts[0]) is Text and not (text.extra or turn.extra):
            return {"role": turn.role, "content": text.text}  # nearly every turn
        result = next(turn.parts_of(ToolResult), None)
        said = (list(turn.parts_of(Text)) or [Text("")]) if result else turn.parts
        content = [self._content(part) for part in said if isinstance(part, Text | Image)]
        if content:
            self.marked(content[-1], turn.extra)
        is_plain = len(content) == 1 and content[0].keys() == {"type", "text"}
        message: Json = {"role": turn.role, "content": content[0]["text"] if is_plain else content or None}
        for key, value in turn.extra.items():
            if key in _PASSED_KEYS:
                message[key] = value
            elif value and key not in ("cache_control", "is_error"):
                self.left_out.add(key[:80])
        if result and result.call_id:
            message["tool_call_id"] = self._call_id(result.call_id)
        return message | self._calls_and_thinking(turn) if turn.role == "assistant" else message

    def _content(self, part: Text | Image) -> Json:
        if isinstance(part, Text):
            return self.with_marks({"type": "text", "text": part.text}, part)
        image = given(url=part.url, detail=part.detail)
        return self.with_marks({"type": "image_url", "image_url": image}, part)

    def _call_id(self, call_id: str) -> str:
        is_strict = self.dialect.bound == "openai"
        return base.short_id(call_id, max_length=_MAX_OPENAI_CALL_ID) if is_strict else call_id

    def _calls_and_thinking(self, turn: Turn) -> Json:
        plain = [ToolCall(self._call_id(c.id), c.name, c.arguments) for c in turn.parts_of(ToolCall)]
        calls, own_key = list(map(chat_tool_call, plain)), self.dialect.thinking_key
        keys: Json = {"tool_calls": calls} if calls else {}
        for thinking in turn.parts_of(Thinking):
            if thinking.text and not thinking.opaque:
                for key in (own_key,) if own_key else thinking.keys:
                    keys[key] = keys.get(key, "") + thinking.text
        for _, num_calls, fields in self.own_blocks(turn):
            if fields.get("type") == "thinking":
                keys["reasoning_content"] = str(fields.get("text"))
            elif str(fields.get("type")).startswith("reasoning."):
                keys.setdefault("reasoning_details", []).append(fields)
            elif "signature" in fields and 0 < num_calls <= len(calls):
                calls[num_calls - 1] |= _signed_by_gemini(str(fields["signature"]))
        return keys

    def _add_placeholders(self, messages: list[Json]) -> None:
        """Fill in the signatures and thinking that a model demands of earlier turns in a tool loop."""
        first_calls = [each["tool_calls"][0] for each in messages if "tool_calls" in each]
        unsigned = [call for call in first_calls if "extra_content" not in call]
        if unsigned and not self.tries("unsigned calls", "missing a thought_signature"):
            for call in unsigned:
                call |= _signed_by_gemini(NO_SIGNATURE)
        unthought = [each for each in messages if not each.get("reasoning_content")]
        if unthought and not self.tries("no thinking", "passed back", "reasoning_content is missing"):
            for each in unthought:
                each["reasoning_content"] = next(filter(None, map(each.get, THINKING_KEYS)), " ")

    def read_event(self, event: Json, transcript: Transcript) -> None:
        if event.get("error") or event.get("object") == "error":
            raise self.stream_error(event)
        for choice in event.get("choices") or ():
            delta, reported = choice.get("delta") or choice.get("message") or {}, choice.get("logprobs")
            if reported and transcript.raw_logprobs is not None:
                transcript.raw_logprobs.extend(_tokens_of(reported))
            if len(delta) == 1 and type(text := delta.get("content")) is str and text:  # nearly every event
                transcript.add_text(text, _logprobs(reported, transcript) if reported else ())
            elif delta:
                _read_delta(delta, reported, transcript)
            # A closing chunk's `stop` does not mend what an earlier one said.
            if (reason := choice.get("finish_reason")) and transcript.finish_reason in (None, *WHOLE):
                transcript.finish_reason = standard_reason(str(reason))
                if isinstance(stop := choice.get("matched_stop") or choice.get("stop_reason"), str):
                    transcript.stop_sequence = stop
                # DeepSeek wants its thinking back in a tool loop, whether or not the client keeps it.
                has_tools = self.dialect.hosted and self.call.conversation.tools
                if has_tools and transcript.reasoning and not transcript.signed:
                    transcript.add_signed({"type": "thinking", "text": "".join(transcript.reasoning)})
        if (report := event.get("usage")) and (usage := _usage(report, transcript.usage or NO_USAGE)):
            transcript.set_usage(usage)
        transcript.began = True


def _signed_by_gemini(signature: str) -> Json:
    return {"extra_content": {"google": {"thought_signature": signature}}}


def _flat(message: Json) -> Json:
    """The message with its content as one text, unless there is an image in it."""
    parts = message["content"]
    is_text = isinstance(parts, list) and all("text" in part for part in parts)
    return message | {"content": "\n".join([part["text"] for part in parts])} if is_text else message


def _usage(report: Json, earlier: Usage) -> Usage | None:
    prompt, completion = report.get("prompt_tokens"), report.get("completion_tokens")
    if type(prompt) is not int or type(completion) is not int:
        return None
    # No prompt is empty, so a report of zero is a placeholder, not a bill.
    if not (0 < prompt <= MAX_REPORTED_TOKENS and 0 <= completion <= MAX_REPORTED_TOKENS):
        return None
    # Running usage comes with every token, and seldom has more than these two counts and their sum.
    if len(report) == 2 + (report.get("total_tokens") == prompt + completion):
        return Usage(prompt, completion, *earlier[2:])
    total, details = count_in(report, "total_tokens"), report.get("prompt_tokens_details")
    thinking = count_in(report.get("completion_tokens_details"), "reasoning_tokens")
    # Anthropic's cache counts lie beside the prompt's, and some gateways leave them so.
    written = count_in(report, "cache_creation_input_tokens")
    cache = count_in(report, "cache_read_input_tokens") + written
    if cache > prompt or total == prompt + cache + completion:
        prompt += cache
    # Some providers count thinking in the total alone, or beside the answer's tokens.
    completion = max(total - prompt, completion + thinking if thinking > completion else completion)
    hits = [count_in(details, "cached_tokens"), *(count_in(report, name) for name in _CACHE_HITS)]
    cached = next((each for each in hits if 0 < each <= prompt), earlier.cached_tokens)
    written = written or count_in(details, "cache_write_tokens") or earlier.cache_write_tokens
    thinking = thinking or earlier.reasoning_tokens
    return Usage(prompt, completion, cached, thinking, max(0, min(written, prompt - cached)))


def _read_delta(delta: Json, reported: Any, transcript: Transcript) -> None:
    if thinking := delta.get("reasoning") or delta.get("reasoning_content"):
        transcript.add_reasoning(str(thinking))
    for detail in delta.get("reasoning_details") or ():
        _read_reasoning_detail(given(**detail), transcript)
    content = delta.get("content") or ()
    for part in [{"text": content}] if isinstance(content, str) else content:
        if thinking := part.get("thinking"):
            pieces = [thinking] if isinstance(thinking, str) else [each.get("text", "") for each in thinking]
            transcript.add_reasoning("".join(pieces))
        elif text := part.get("text"):
            transcript.add_text(str(text), _logprobs(reported, transcript) if text is content else ())
    if refused := delta.get("refusal"):
        transcript.add_refusal(str(refused))
    calls = delta.get("tool_calls") or []
    for position, call in enumerate(calls if isinstance(calls, list) else [calls]):
        function, index = call.get("function") or {}, call.get("index")
        if not isinstance(arguments := function.get("arguments"), str):
            arguments = "" if arguments is None else orjson.dumps(arguments).decode()
        call_id, name = str(call.get("id") or ""), str(function.get("name") or "")
        transcript.add_tool_call(position if index is None else int(index), call_id, name, arguments)
        if signature := (call.get("extra_content") or {}).get("google", {}).get("thought_signature"):
            transcript.add_signed({"type": "signature", "signature": signature})


def _read_reasoning_detail(detail: Json, transcript: Transcript) -> None:
    """Add a piece of OpenRouter's `reasoning_details`, which it wants back whole."""
    last = transcript.signed[-1].fields if transcript.signed else {}
    is_same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
    if last and is_same and "data" not in detail and not last.get("signature"):
        joined = {key: last.get(key, "") + detail[key] for key in ("text", "summary") if key in detail}
        last |= detail | joined
    else:
        transcript.add_signed(detail)


def _tokens_of(reported: Any) -> list[Json]:
    """The reported tokens, with the keys that OpenAI's clients require; none if they are malformed."""
    try:
        return [
            {"bytes": None, **each, "top_logprobs": [{**other} for other in each.get("top_logprobs") or ()]}
            for each in reported["content"]
        ]
    except (TypeError, LookupError, AttributeError):
        return []


def _logprobs(reported: Any, transcript: Transcript) -> list[float]:
    """A chunk's log-probabilities; none if they are malformed, since the answer is good without them."""
    try:
        tokens = reported["content"]
        if not transcript.pieces:
            likeliest = [tokens[0], *(tokens[0].get("top_logprobs") or ())]
            transcript.first_token_logprobs = {str(t["token"]): _bounded(t["logprob"]) for t in likeliest}
        return [_bounded(token["logprob"]) for token in tokens]
    except (TypeError, LookupError, AttributeError):
        return []


def _bounded(logprob: float) -> float:
    return max(MIN_LOGPROB, min(logprob, 0.0))
