"""How long a prompt can be when no tokenizer is asked."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import orjson

from modi.config import ModelConfig
from modi.core.chat_format import Message, chat_fields, chat_messages
from modi.core.conversation import TOKENS_PER_TURN, Conversation, Image, Text, Tool, ToolCall, Turn
from modi.providers.base import signed_blocks
from modi.providers.dialects import Bound, Dialect

# What a chat template may add: a default system prompt, marks around each message, a preamble for tools.
TEMPLATE_TOKENS, TOOL_PREAMBLE_TOKENS = 96, 256
OPENAI_TEMPLATE_TOKENS, OPENAI_TOOL_PREAMBLE_TOKENS = 16, 96  # it adds no system prompt
# Other providers may explain tools or a format at greater length; Claude's takes several hundred tokens.
HOSTED_PREAMBLE_TOKENS = 768
LONGEST_THINKING = 262_144  # reserved for thinking that no cap holds, with neither a context nor a budget
LATE_INSTRUCTION_TOKENS = 24  # for the tags around an instruction that is sent as the user's text
TYPICAL_IMAGE_TOKENS = 1000
_GPT_4O_MINI_IMAGE_TOKENS = 48_200  # it bills an image as 33 times the tokens that gpt-4o does
_IMAGE_LABEL_TOKENS = 128  # for the words before a tool's image, where its result has no place for it

STANDARD_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id")
# Of the fields that hold text, those that no model reads.
_UNREAD = frozenset(
    {"stop", "user", "metadata", "logit_bias", "prediction", "tool_choice", "service_tier", "verbosity"}
    | {"reasoning_effort", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"}
)
_COUNTED = ("tools", "response_format", "chat_template_kwargs")
_ASCII_BYTES = bytes(range(128))
_MAX_JSON_DEPTH = 1024


def upper_bound(
    conversation: Conversation, options: Mapping[str, Any] | None = None, kind: Bound = "bytes"
) -> int:
    """The most tokens that a prompt can have: one for each UTF-8 byte, and what that kind of server adds.

    `beyond_the_text` comes on top.
    """
    turns, fields = conversation.turns, {**(options or {}), **chat_fields(conversation)}
    with_keys = tuple([turn for turn in turns if turn.extra or turn.role in ("assistant", "tool")])
    messages = chat_messages(Conversation(with_keys)) if with_keys else []
    structures = _structures(messages, ("role", "content"), fields)
    bound = len("".join([turn.text for turn in turns]).encode()) + TOKENS_PER_TURN * len(turns)
    bound += LATE_INSTRUCTION_TOKENS * sum([turn.is_instruction for turn in turns[1:]])
    if kind == "openai":
        bound += OPENAI_TEMPLATE_TOKENS + OPENAI_TOOL_PREAMBLE_TOKENS * bool(structures)
        return bound + sum(len(orjson.dumps(each)) for each in structures)
    bound += TEMPLATE_TOKENS + TOOL_PREAMBLE_TOKENS * bool(conversation.tools)
    bound += HOSTED_PREAMBLE_TOKENS * (kind == "hosted" and conversation.is_structured)
    arguments = [call.arguments for turn in with_keys for call in turn.parts_of(ToolCall)]
    return bound + sum(map(_most_rendered_bytes, structures)) + sum(map(_most_parsed_bytes, arguments))


def beyond_the_text(conversation: Conversation, model: ModelConfig, dialect: Dialect) -> tuple[int, int]:
    """The typical and the most tokens of its images, and of the signed thinking that this model gets back."""
    typical = most = 0
    for turn in conversation.turns:
        if turn.role == "assistant":
            blocks, num_written = signed_blocks(turn, model)
            if blocks:
                typical += max(num_written - len(turn.text), 0)
                most += max(num_written, len(orjson.dumps([block.fields for block in blocks])))
        elif model.images and (num_images := len(list(turn.parts_of(Image)))):
            usual = _GPT_4O_MINI_IMAGE_TOKENS if "gpt-4o-mini" in model.model_id else dialect.image_tokens
            each = model.image_tokens or usual
            typical += num_images * min(each, TYPICAL_IMAGE_TOKENS)
            most += num_images * each + _IMAGE_LABEL_TOKENS * (turn.role == "tool")
    return typical, most


def beyond_a_count(messages: Sequence[Message], options: Mapping[str, Any], thinking_key: str | None) -> int:
    """The most that is added by fields and message keys which a template may read but a count may not."""
    filled = [{key: value for key, value in each.items() if value} for each in messages]
    fields = {name: value for name, value in options.items() if name not in _COUNTED}
    return sum(map(_most_rendered_bytes, _structures(filled, (*STANDARD_KEYS, thinking_key), fields)))


def predicted(options: Mapping[str, Any]) -> int:
    """The most that a `prediction` adds to the bill: its rejected tokens count as written."""
    return len(orjson.dumps(options["prediction"])) if "prediction" in options else 0


def surely_read(conversation: Conversation) -> Conversation:
    """The conversation without what a chat template may pass over."""
    turns = [
        Turn(turn.role, (Text(turn.text), *(ToolCall("", "", c.arguments) for c in turn.parts_of(ToolCall))))
        for turn in conversation.turns
    ]
    tools = [Tool(tool.name, tool.parameters, tool.description) for tool in conversation.tools]
    return Conversation(tuple(turns), tuple(tools))


def _structures(messages: Sequence[Message], known: Container[Any], fields: Mapping[str, Any]) -> list[Any]:
    """The messages' keys that are not `known`, and the fields with text that a model may read."""
    keys = [{key: value for key, value in each.items() if key not in known} for each in messages]
    read = [value for name, value in fields.items() if name not in _UNREAD]
    return [*filter(None, keys), *(value for value in read if isinstance(value, str | list | dict))]


def _most_rendered_bytes(value: Any) -> int:
    """The most bytes of a value in a template, which may indent by four and escape markup and non-ASCII."""
    compact, indented = orjson.dumps(value), orjson.dumps(value, option=orjson.OPT_INDENT_2)
    num_foreign = len(compact.translate(None, _ASCII_BYTES))
    num_markup = len(compact) - len(compact.translate(None, b"<>&'"))
    return 2 * len(indented) - len(compact) + 2 * num_foreign + 5 * num_markup


def _most_parsed_bytes(arguments: str) -> int:
    """What rendering adds to a tool call's arguments, which a worker parses first."""
    try:
        return max(0, _most_rendered_bytes(orjson.loads(arguments)) - len(arguments))
    except orjson.JSONDecodeError:
        return 0
    except orjson.JSONEncodeError:  # too deep to write out, so every character may get a deep line
        return 4 * min(len(arguments), _MAX_JSON_DEPTH) * len(arguments)
