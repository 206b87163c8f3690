"""Tries what workers can do, and a pool file's claims against that, for `modi check` and `modi init`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from modi.config import ModelConfig
from modi.core.answer import Answer
from modi.core.conversation import Conversation, Image, OutputFormat, Text, Tool, Turn
from modi.core.ledger import Ledger, Limit
from modi.fusion.fusers import Fuser, FusionError, FusionJob
from modi.pool import Pool, PoolModel
from modi.providers import dialects, tokens, transport
from modi.providers.base import Call, Provider, ProviderError, answer_of
from modi.providers.remote import RemoteProvider
from modi.providers.transcript import PackedLogprobs, Transcript

Level = Literal["ok", "warning", "error"]
Finding = tuple[Level, str]
# `ignored`: it took the request and answered without it. `unknown`: the call failed for another reason.
Verdict = Literal["works", "refused", "ignored", "unknown"]

TIMEOUT_S = 60
TRIAL_TIMEOUT_S = 180  # enough for a server that must load the model first
CAP = 16
MAX_NAMES = 20
_NO_ANSWER = f"no answer in {TIMEOUT_S} s"
_NO_USAGE: Finding = "warning", "it reports no usage, so every call is billed at its reservation"

_QUESTION = Conversation.of_prompt("Count from one to fifty in words, separated by commas.")
_CAPITAL = Conversation.of_prompt("What is the capital of France?")
_WEATHER = Conversation.of_prompt("Call get_weather to find the weather in Paris.")
_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
_INSTRUCTION = "Answer every question in a single word, and never explain that word."
_RED_SQUARE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEX/AAAZ"
    "4gk3AAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
)
_COLOUR = Turn("user", (Image(_RED_SQUARE), Text("Which colour is this image? Answer in one word.")))
# For an ability: what is asked, and whether an answer shows it.
_TRIALS: dict[str, tuple[Conversation, Callable[[Answer], bool]]] = {
    "tools": (
        Conversation(_WEATHER.turns, (Tool("get_weather", _CITY, "The weather in a city."),)),
        lambda answer: any(call.name == "get_weather" for call in answer.tool_calls),
    ),
    # The prompt does not mention the schema, so only a worker that enforces it can pass.
    "response_format": (
        Conversation(_CAPITAL.turns, output_format=OutputFormat("json_schema", _CITY, "city", strict=True)),
        lambda answer: answer.whole,
    ),
    "images": (Conversation((_COLOUR,)), lambda answer: "red" in answer.text.lower()),
}


async def examine(pool: Pool) -> AsyncIterator[tuple[str, list[Finding]]]:
    """Each part of a pool and what was found: by seven short calls to each replica, and one to the rest."""
    embedders = list(pool.embeddings.members.values()) if pool.embeddings else []
    for member in [*pool.members.values(), *embedders]:
        provider = member.provider
        if isinstance(provider, RemoteProvider):
            examine_replica = _examine_embedder if member in embedders else _examine_replica
            for replica in provider.replicas:
                alone = provider.through(replica, member.config)
                yield f"{member.name} at {replica.url}", await examine_replica(member, alone)
        elif provider.health == "loading":
            yield member.name, [("ok", "loads in the background when the service starts; not tried")]
        else:
            yield member.name, await _examine_model(member, [])
    if pool.predictor:
        yield "router", [*(("warning", each) for each in pool.predictor.warnings), ("ok", "loaded")]
    if pool.ranker:
        yield "ranker", [("ok", f"loaded; reads {pool.ranker.window} tokens a pass")]
    if pool.gen_fuser:
        yield "fuser", await _examine_fuser(pool.gen_fuser)


async def _examine_replica(member: PoolModel, provider: RemoteProvider) -> list[Finding]:
    config, replica = member.config, provider.replicas[0]
    findings = await _examine_model(replace(member, provider=provider), replica.served)
    if any(level == "error" for level, _ in findings):
        return findings
    sending_developer = config.model_copy(update={"developer_role": True})
    verdicts = await try_abilities(provider.through(replica, sending_developer))
    able = ", ".join(ability for ability, verdict in verdicts.items() if verdict == "works")
    unable = ", ".join(ability for ability, verdict in verdicts.items() if verdict in ("refused", "ignored"))
    summary = f"provider {provider.dialect.name}; works: {able or 'none'}; does not work: {unable or 'none'}"
    level, message = findings[0]
    findings = [("ok", f"{message}; {summary}")] if level == "ok" else [("ok", summary), *findings]
    findings += filter(None, (_compare(config, *each) for each in verdicts.items()))
    with contextlib.suppress(*transport.TRANSPORT_ERRORS):
        async with asyncio.timeout(TIMEOUT_S):
            _, body = await replica.endpoint.fetch(f"{replica.url}/models")
            entry = dialects.entry_for(config.model_id, dialects.listed_models(body))
            dialect = await dialects.recognize(replica.endpoint, entry)
        if dialect is not dialects.GENERIC and config.provider not in (None, "azure", dialect.name):
            findings.append(("warning", f"it looks like another server; set `provider: {dialect.name}`"))
    return findings


def _compare(config: ModelConfig, ability: str, verdict: Verdict) -> Finding | None:
    """What the pool file says of an ability, against what the worker did."""
    is_claimed, is_given = getattr(config, ability), ability in config.model_fields_set
    if verdict == "unknown":
        return "warning", f"the call that tries `{ability}` failed, so that is not known"
    if verdict == "works" and not is_given and ability in ("tools", "response_format", "images"):
        return "warning", f"`{ability}` works, but modi does not send it there; set `{ability}: true`"
    if verdict == "refused" and is_claimed and is_given:
        return "error", f"it refused a call with `{ability}`; switch that on there, or set `{ability}: false`"
    if verdict == "ignored" and is_claimed and is_given:
        return "warning", f"it took a call with `{ability}` and answered without; consider `{ability}: false`"
    return None


async def _examine_model(member: PoolModel, listed: Sequence[str]) -> list[Finding]:
    transcript, config, provider = Transcript(), member.config, member.provider
    served = f" It serves {', '.join(listed[:MAX_NAMES])}." if listed else ""
    try:
        async with asyncio.timeout(TIMEOUT_S):
            counted = await provider.count_tokens(_QUESTION, {})
            await provider.complete(Call(_QUESTION, CAP, {"temperature": 0}), transcript)
    except (ProviderError, TimeoutError) as error:
        return [("error", f"{str(error) or _NO_ANSWER}.{served}")]
    reserved = (counted or tokens.upper_bound(_QUESTION, kind=provider.dialect.bound)) + CAP
    findings = list(_examine_bill(member, transcript, reserved))

    def warn(message: str) -> None:
        findings.append(("warning", message))

    if "claude" in config.model_id.lower() and provider.dialect.hosted and not config.takes_cache_marks:
        warn("its prompts are cached only with marks; set `usd_per_million.cache_write` to send them")
    if counted is None and not provider.dialect.hosted:
        warn("it cannot count prompts, so budgets reserve an upper bound; set `tokenizer`")
    if member.context is None:
        warn("it reports no context; set `context`, or a long prompt may be refused or silently cut")
    if listed and not any(dialects.is_listed_as(config.model_id, each) for each in listed):
        warn(f"it answered, but does not list {config.model_id!r}.{served.removesuffix('.')}")
    if not (transcript.thinking_and_text(config.thinks_first)[1].strip() or provider.dialect.hosted):
        warn(f"{CAP} tokens gave no answer text; if it thinks first, switch that off in `extra_body`")
    cap = "reserves its context for thinking" if provider.thinks_past_cap else "keeps its cap"
    return findings or [("ok", f"answers and {cap}; context {member.context}")]


def _examine_bill(member: PoolModel, transcript: Transcript, reserved: int) -> Iterator[Finding]:
    if not (transcript.usage and transcript.usage_is_final):
        yield _NO_USAGE
    elif member.provider.thinks_past_cap:
        if not member.config.is_known_to_think_past_cap:
            yield "error", "it bills thinking beyond its cap; set `thinks_past_cap: true` and `context`"
    elif (excess := transcript.usage.total_tokens - reserved) > member.config.token_margin:
        yield "error", f"it billed {excess} tokens over what was reserved; set token_margin: {excess} or more"
    elif member.provider.may_think_past_cap:
        yield "warning", "it kept its cap, which its host is not known to; set `thinks_past_cap: false`"


async def _examine_embedder(member: PoolModel, provider: RemoteProvider) -> list[Finding]:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            reply = await provider.post("/embeddings", {"input": ["Hi"]}, Call(_QUESTION, 0), Transcript())
    except (ProviderError, TimeoutError) as error:
        return [("error", str(error) or _NO_ANSWER)]
    if not (reply.get("data") and isinstance(reply["data"], list)):
        return [("error", "its reply has no list of embeddings")]
    return [("ok", "embeds") if reply.get("usage") else _NO_USAGE]


async def _examine_fuser(fuser: Fuser) -> list[Finding]:
    async def no_model(model: str, prompt: Conversation) -> Answer:
        raise FusionError("GEN-FUSER asks no pool model")

    answers = [Answer("", "It is Paris."), Answer("", "Paris is the capital.")]
    job = FusionJob(_CAPITAL, answers, Ledger(Limit("flops", 1e30)), no_model)
    try:
        await asyncio.wait_for(fuser.fuse(job), TIMEOUT_S)
    except (FusionError, TimeoutError) as error:
        return [("error", str(error) or _NO_ANSWER)]
    return [("ok", "fuses")]


async def try_abilities(provider: Provider) -> dict[str, Verdict]:
    """A verdict on each ability, by its key in the pool file. `provider` must send `developer` as it is."""
    verdicts: dict[str, Verdict] = {}
    roles = ["developer_role"] if "chat" in provider.dialect.protocols else []
    for ability in ("tools", "response_format", "logprobs", "images", *roles):
        try:
            works = await asyncio.wait_for(_works(provider, ability), TRIAL_TIMEOUT_S)
            verdicts[ability] = "works" if works else "ignored"
        except ProviderError as error:
            # llama.cpp refuses an image with a 500.
            is_refusal = error.is_bad_request or (ability == "images" and error.names("image"))
            verdicts[ability] = "refused" if is_refusal else "unknown"
        except TimeoutError:
            verdicts[ability] = "unknown"
    return verdicts


async def _works(provider: Provider, ability: str) -> bool:
    async def ask(conversation: Conversation, cap: int = CAP, **options: Any) -> tuple[Answer, Transcript]:
        call = Call(conversation, cap, {"temperature": 0, **options}, needs_logprobs=bool(options))
        transcript = Transcript()
        transcript.raw_logprobs = PackedLogprobs()
        await provider.complete(call, transcript)
        return answer_of(ModelConfig(name="trial"), call, transcript), transcript

    if ability == "logprobs":
        _, transcript = await ask(Conversation.of_prompt("Say yes."), logprobs=True, top_logprobs=1)
        return bool(transcript.raw_logprobs)
    if ability == "developer_role":  # a template may drop it silently, which the prompt's length shows
        lengths = []
        for instruction in (Turn.of_text("developer", _INSTRUCTION), Turn.of_text("system", _INSTRUCTION)):
            _, transcript = await ask(Conversation((instruction, Turn.of_text("user", "Hi"))))
            lengths.append(transcript.usage.prompt_tokens if transcript.usage else 0)
        return lengths[0] > 0 and abs(lengths[0] - lengths[1]) <= 2
    conversation, passes = _TRIALS[ability]
    answer, _ = await ask(conversation, 64)
    if answer.finish_reason == "length" and not answer.text.strip():  # it spent that on thinking
        answer, _ = await ask(conversation, 2048)
    return passes(answer)
