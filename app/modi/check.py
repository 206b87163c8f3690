"""Tries what workers can do, and a pool file's claims against that, for `modi check` and `modi init`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, NamedTuple

from modi.budget.ledger import Ledger
from modi.budget.limits import Limit
from modi.config import ModelConfig
from modi.core.answer import Answer
from modi.core.conversation import Conversation, Image, OutputFormat, Text, Tool, Turn
from modi.fusion.base import Fuser, FusionError, FusionJob
from modi.pool import Pool, PoolModel
from modi.providers import dialects, tokens, transport
from modi.providers.base import Call, Provider, ProviderError, answer_of
from modi.providers.dialects import GENERIC
from modi.providers.remote import RemoteProvider
from modi.providers.replica import Replica
from modi.providers.transcript import PackedLogprobs, Transcript

TIMEOUT_S = 60
CAP = 16
MAX_NAMES = 20
_QUESTION = Conversation.of_prompt("Count from one to fifty in words, separated by commas.")
# Enough for a server that must load the model first.
TRIAL_TIMEOUT_S = 180
# The second is for a model that spends the first on thinking.
TRIAL_CAPS = (64, 2048)
_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
_TOOL = Tool("get_weather", _CITY, "The weather in a city.")
_INSTRUCTION = "Answer every question in a single word, and never explain that word."
_RED_SQUARE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEX/AAAZ"
    "4gk3AAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
)

Level = Literal["ok", "warning", "error"]
# `ignored`: it took the request and answered without it. `unknown`: the call failed for another reason.
Verdict = Literal["works", "refused", "ignored", "unknown"]


class Finding(NamedTuple):
    level: Level
    subject: str
    message: str


async def examine(pool: Pool) -> AsyncIterator[Finding]:
    """Check a pool, by seven short calls to each replica, and one to the fuser and to each embedder."""
    for member in pool.members.values():
        provider = member.provider
        if isinstance(provider, RemoteProvider):
            for replica in provider.replicas:
                for finding in await _examine_replica(member, provider, replica):
                    yield finding
        elif provider.health == "loading":
            yield Finding("ok", member.name, "loads in the background when the service starts; not tried")
        else:
            for finding in await _examine_model(member, member.name, []):
                yield finding
    for member in pool.embeddings.members.values() if pool.embeddings else ():
        assert isinstance(member.provider, RemoteProvider)
        for replica in member.provider.replicas:
            alone = member.provider.through(replica, member.config)
            yield await _examine_embedder(alone, f"{member.name} at {replica.url}")
    if pool.predictor:
        for warning in pool.predictor.warnings:
            yield Finding("warning", "router", warning)
        yield Finding("ok", "router", "loaded")
    if pool.ranker:
        yield Finding("ok", "ranker", f"loaded; reads {pool.ranker.window} tokens a pass")
    if pool.gen_fuser:
        yield await _examine_fuser(pool.gen_fuser)


async def _examine_replica(member: PoolModel, provider: RemoteProvider, replica: Replica) -> list[Finding]:
    config, subject = member.config, f"{member.name} at {replica.url}"
    alone = provider.through(replica, config)
    findings = await _examine_model(PoolModel(config, member.cost, alone), subject, replica.served)
    if any(each.level == "error" for each in findings):
        return findings
    verdicts = await try_abilities(
        provider.through(replica, config.model_copy(update={"developer_role": True}))
    )
    found = [_compare(config, ability, verdict) for ability, verdict in verdicts.items()]
    with contextlib.suppress(*transport.TRANSPORT_ERRORS):
        async with asyncio.timeout(TIMEOUT_S):
            _, body = await replica.endpoint.fetch(f"{replica.url}/models")
            entry = dialects.entry_for(config.model_id, dialects.listed_models(body))
            dialect = await dialects.recognize(replica.endpoint, entry)
        if dialect is not GENERIC and config.provider not in (None, "azure", dialect.name):
            found.append(("warning", f"it looks like another server; set `provider: {dialect.name}`"))
    able = ", ".join(ability for ability, verdict in verdicts.items() if verdict == "works")
    unable = ", ".join(ability for ability, verdict in verdicts.items() if verdict in ("refused", "ignored"))
    summary = f"provider {alone.dialect.name}; works: {able or 'none'}; does not work: {unable or 'none'}"
    passed = [each.message for each in findings if each.level == "ok"]
    return [
        Finding("ok", subject, "; ".join([*passed, summary])),
        *(each for each in findings if each.level != "ok"),
        *(Finding(level, subject, message) for level, message in filter(None, found)),
    ]


def _compare(config: ModelConfig, ability: str, verdict: Verdict) -> tuple[Level, str] | None:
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


async def _examine_model(member: PoolModel, subject: str, listed: Sequence[str]) -> list[Finding]:
    transcript, config, dialect = Transcript(), member.config, member.provider.dialect
    served = f" It serves {', '.join(listed[:MAX_NAMES])}." if listed else ""
    try:
        async with asyncio.timeout(TIMEOUT_S):
            counted = await member.provider.count_tokens(_QUESTION, {})
            await member.provider.complete(Call(_QUESTION, CAP, {"temperature": 0}), transcript)
    except (ProviderError, TimeoutError) as error:
        return [Finding("error", subject, f"{str(error) or f'no answer in {TIMEOUT_S} s'}.{served}")]

    errors, warnings = [], []
    if transcript.usage and transcript.usage_is_final:
        reserved = (counted or tokens.upper_bound(_QUESTION, kind=dialect.bound)) + CAP
        if member.provider.thinks_past_cap:
            if not config.is_known_to_think_past_cap:
                errors.append("it bills thinking beyond its cap; set `thinks_past_cap: true` and `context`")
        elif (excess := transcript.usage.total_tokens - reserved) > config.token_margin:
            errors.append(
                f"it billed {excess} tokens more than were reserved; set token_margin: {excess} or more"
            )
        elif member.provider.may_think_past_cap:
            warnings.append("it kept its cap, which its host is not known to; set `thinks_past_cap: false`")
    else:
        warnings.append("it reports no usage, so every call is billed at its reservation")
    if "claude" in config.model_id.lower() and dialect.hosted and not config.takes_cache_marks:
        warnings.append(
            "its prompts are cached only with marks; set `usd_per_million.cache_write` to send them"
        )
    if counted is None and not dialect.hosted:
        warnings.append("it cannot count prompts, so budgets reserve an upper bound; set `tokenizer`")
    if member.context is None:
        warnings.append(
            "it reports no context; set `context`, or a long prompt may be refused or silently cut"
        )
    if listed and not any(dialects.is_listed_as(config.model_id, each) for each in listed):
        warnings.append(f"it answered, but does not list {config.model_id!r}.{served.removesuffix('.')}")
    if not (transcript.thinking_and_text(config.thinks_first)[1].strip() or dialect.hosted):
        warnings.append(
            f"{CAP} tokens gave no answer text; if it thinks first, switch that off in `extra_body`"
        )
    cap = "reserves its context for thinking" if member.provider.thinks_past_cap else "keeps its cap"
    findings = [Finding("error", subject, message) for message in errors]
    findings += [Finding("warning", subject, message) for message in warnings]
    return findings or [Finding("ok", subject, f"answers and {cap}; context {member.context}")]


async def _examine_embedder(provider: RemoteProvider, subject: str) -> Finding:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            reply = await provider.post("/embeddings", {"input": ["Hi"]}, Call(_QUESTION, 0), Transcript())
    except (ProviderError, TimeoutError) as error:
        return Finding("error", subject, str(error) or f"no answer in {TIMEOUT_S} s")
    if not (reply.get("data") and isinstance(reply["data"], list)):
        return Finding("error", subject, "its reply has no list of embeddings")
    if not reply.get("usage"):
        return Finding("warning", subject, "it reports no usage, so every call is billed at its reservation")
    return Finding("ok", subject, "embeds")


async def _examine_fuser(fuser: Fuser) -> Finding:
    async def no_model(model: str, prompt: Conversation) -> Answer:
        raise FusionError("GEN-FUSER asks no pool model")

    answers = [Answer("", text) for text in ("It is Paris.", "Paris is the capital.")]
    question = Conversation.of_prompt("What is the capital of France?")
    job = FusionJob(question, answers, Ledger(Limit("flops", 1e30)), no_model)
    try:
        async with asyncio.timeout(TIMEOUT_S):
            await fuser.fuse(job)
    except (FusionError, TimeoutError) as error:
        return Finding("error", "fuser", str(error) or f"no answer in {TIMEOUT_S} s")
    return Finding("ok", "fuser", "fuses")


# Trials: short calls that find out what a worker can do.


async def try_abilities(provider: Provider) -> dict[str, Verdict]:
    """A verdict on each ability, by its key in the pool file. `provider` must send `developer` as it is."""
    trials = {
        "tools": _tools,
        "response_format": _response_format,
        "logprobs": _logprobs,
        "images": _images,
        **({"developer_role": _developer_role} if "chat" in provider.dialect.protocols else {}),
    }
    verdicts: dict[str, Verdict] = {}
    for ability, trial in trials.items():
        try:
            async with asyncio.timeout(TRIAL_TIMEOUT_S):
                verdicts[ability] = "works" if await trial(provider) else "ignored"
        except ProviderError as error:
            # llama.cpp refuses an image with a 500.
            is_refusal = error.is_bad_request or (ability == "images" and error.names("image"))
            verdicts[ability] = "refused" if is_refusal else "unknown"
        except TimeoutError:
            verdicts[ability] = "unknown"
    return verdicts


async def _tools(provider: Provider) -> bool:
    question = Turn.of_text("user", "Call get_weather to find the weather in Paris.")
    answer = await _answer(provider, Conversation((question,), (_TOOL,)))
    return any(call.name == _TOOL.name for call in answer.tool_calls)


async def _response_format(provider: Provider) -> bool:
    # The prompt does not mention the schema, so only a worker that enforces it can pass.
    question = Turn.of_text("user", "What is the capital of France?")
    wanted = OutputFormat("json_schema", _CITY, "city", strict=True)
    return (await _answer(provider, Conversation((question,), output_format=wanted))).whole


async def _logprobs(provider: Provider) -> bool:
    _, transcript = await _ask(
        provider, Conversation.of_prompt("Say yes."), 16, logprobs=True, top_logprobs=1
    )
    return bool(transcript.raw_logprobs)


async def _images(provider: Provider) -> bool:
    question = Turn("user", (Image(_RED_SQUARE), Text("Which colour is this image? Answer in one word.")))
    return "red" in (await _answer(provider, Conversation((question,)))).text.lower()


async def _developer_role(provider: Provider) -> bool:
    """Whether the role reaches the prompt. A template may drop it silently, which its length shows."""
    lengths = []
    for instruction in (Turn.of_text("developer", _INSTRUCTION), Turn.of_text("system", _INSTRUCTION)):
        _, transcript = await _ask(provider, Conversation((instruction, Turn.of_text("user", "Hi"))), 16)
        lengths.append(transcript.usage.prompt_tokens if transcript.usage else 0)
    return lengths[0] > 0 and abs(lengths[0] - lengths[1]) <= 2


async def _answer(provider: Provider, conversation: Conversation) -> Answer:
    for cap in TRIAL_CAPS:
        answer, _ = await _ask(provider, conversation, cap)
        if answer.finish_reason != "length" or answer.text.strip():
            break
    return answer


async def _ask(
    provider: Provider, conversation: Conversation, cap: int, **options: Any
) -> tuple[Answer, Transcript]:
    call = Call(conversation, cap, {"temperature": 0, **options}, needs_logprobs=bool(options))
    transcript = Transcript()
    transcript.raw_logprobs = PackedLogprobs()
    await provider.complete(call, transcript)
    return answer_of(ModelConfig(name="trial"), call, transcript), transcript
