"""Which of a chat's fields reach the models, which are let go, and which are refused."""

import difflib
from collections.abc import Mapping
from typing import Any

from modi.errors import InputError
from modi.providers.concessions import TUNING

_MULTIPLIES = "it multiplies the work past the cap; make a request for each answer"
_OWN_CAP = "modi sets the cap; give max_tokens"
_UNPRICED = "it changes the prompt in a way that cannot be priced; leave it out"
_TEXT_ONLY = "modi serves text only"
# Refused for any model, unless the value is one of those that ask for nothing.
_REFUSED: dict[str, tuple[str, tuple[Any, ...]]] = {
    **dict.fromkeys(("n", "n_cmpl", "best_of", "num_beams", "beam_width"), (_MULTIPLIES, (1,))),
    **dict.fromkeys(("num_return_sequences", "num_generations", "candidate_count"), (_MULTIPLIES, (1,))),
    "use_beam_search": (_MULTIPLIES, (False,)),
    **dict.fromkeys(("n_predict", "num_predict", "max_new_tokens", "max_output_tokens"), (_OWN_CAP, ())),
    **dict.fromkeys(("chat_template", "prompt", "input_ids", "session_params"), (_UNPRICED, ())),
    **dict.fromkeys(("generation_config", "sampling_params", "extra_body"), (_UNPRICED, ())),
    **dict.fromkeys(
        ("web_search_options", "search_parameters", "plugins"),
        ("a provider's own tools have fees that the cap cannot hold; offer a function in `tools`", ([],)),
    ),
    "audio": (_TEXT_ONLY, ()),
    "modalities": (_TEXT_ONLY, (["text"], [])),
    "functions": ("give them as `tools`", ([],)),
    "function_call": ("give it as `tool_choice`", ("none", "auto")),
}
_TOOL_FIELDS = ("tool_choice", "parallel_tool_calls")
_FOR_ANY_MODEL = TUNING | {"tools", "tool_choice", "response_format", "logprobs", "top_logprobs"}
# They change neither the answer nor its form.
_HARMLESS = frozenset({"metadata", "store", "prediction"})
_KNOWN = {*_REFUSED, *_FOR_ANY_MODEL, *_HARMLESS, "model", "messages", "max_tokens"}
_ASK_FOR_NOTHING: dict[str, Any] = {
    "tools": [],
    "logit_bias": {},
    "logprobs": False,
    "response_format": {"type": "text"},
    "frequency_penalty": 0,
    "presence_penalty": 0,
}


def model_options(given: Mapping[str, Any], is_named: bool) -> dict[str, Any]:
    """A named model gets every field that the cap can bear; the ensemble, those that suit any model."""
    options = {}
    for name, value in given.items():
        # Ollama reads a field's name in any letter case.
        if name != name.casefold() and name.casefold() in _KNOWN:
            raise _refusal(name, f"spell it {name.casefold()}")
        if name in _REFUSED:
            why, idle_values = _REFUSED[name]
            if value not in idle_values:
                raise _refusal(name, why)
        elif _has_effect(name, value, given) and _goes_on(name, is_named):
            options[name] = value
    return options


def _has_effect(name: str, value: Any, given: Mapping[str, Any]) -> bool:
    if name in _TOOL_FIELDS:
        return bool(given.get("tools"))
    if name == "top_logprobs":
        return bool(given.get("logprobs"))
    return name not in _ASK_FOR_NOTHING or value != _ASK_FOR_NOTHING[name]


def _goes_on(name: str, is_named: bool) -> bool:
    if name in _FOR_ANY_MODEL or name in _HARMLESS:
        return is_named or name in _FOR_ANY_MODEL
    # A worker would pass over it, and the request would run with no cap of its own.
    if difflib.get_close_matches(name.lower(), ["budget"], cutoff=0.8):
        raise _refusal(name, "unknown field; did you mean budget?")
    if is_named:
        return True
    why = "token ids differ between models" if name == "logit_bias" else "not every model would honour it"
    raise _refusal(name, f"{why}; remove it, or name one model in `model`")


def _refusal(name: str, why: str) -> InputError:
    return InputError(f"{name[:80]}: {why}", param=name[:80])
