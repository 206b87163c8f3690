"""Tries a pool file's claims against its workers, for `modi check`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Literal, NamedTuple

from modi.budget.ledger import Ledger
from modi.budget.limits import Limit
from modi.config import ModelConfig
from modi.core.answer import Answer
from modi.core.conversation import Conversation
from modi.fusion.base import Fuser, FusionError, FusionJob
from modi.pool import Pool, PoolModel
from modi.providers import listing, tokens, transport
from modi.providers.abilities import Verdict, try_abilities
from modi.providers.base import Call, ProviderError
from modi.providers.dialects import GENERIC
from modi.providers.remote import RemoteProvider
from modi.providers.replica import Replica
from modi.providers.transcript import Transcript

TIMEOUT_S = 60
CAP = 16
MAX_NAMES = 20
_QUESTION = Conversation.of_prompt("Count from one to fifty in words, separated by commas.")


Level = Literal["ok", "warning", "error"]


class Finding(NamedTuple):
    level: Level
    subject: str
    message: str


async def examine(pool: Pool) -> AsyncIterator[Finding]:
    """Makes six short calls to each replica, and one to the fuser."""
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
    findings = await _examine_model(PoolModel(config, member.cost, alone), subject, replica.prober.served)
    if any(each.level == "error" for each in findings):
        return findings
    verdicts = await try_abilities(
        provider.through(replica, config.model_copy(update={"developer_role": True}))
    )
    found = [_compare(config, ability, verdict) for ability, verdict in verdicts.items()]
    with contextlib.suppress(*transport.TRANSPORT_ERRORS):
        async with asyncio.timeout(TIMEOUT_S):
            _, body = await replica.endpoint.fetch(f"{replica.url}/models")
            entry = listing.entry_for(config.model_id, listing.listed_models(body))
            dialect = await listing.recognize(replica.endpoint, entry)
        if dialect is not GENERIC and config.provider not in (None, dialect.name):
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
    if verdict == "works" and not is_given and ability in ("tools", "response_format"):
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
    else:
        warnings.append("it reports no usage, so every call is billed at its reservation")
    if counted is None and not dialect.hosted:
        warnings.append("it cannot count prompts, so budgets reserve an upper bound; set `tokenizer`")
    if member.context is None:
        warnings.append(
            "it reports no context; set `context`, or a long prompt may be refused or silently cut"
        )
    if listed and config.model_id not in listed:
        warnings.append(f"it answered, but does not list {config.model_id!r}.{served.removesuffix('.')}")
    if not (transcript.thinking_and_text(config.thinks_first)[1].strip() or dialect.hosted):
        warnings.append(
            f"{CAP} tokens gave no answer text; if it thinks first, switch that off in `extra_body`"
        )
    cap = "reserves its context for thinking" if member.provider.thinks_past_cap else "keeps its cap"
    findings = [Finding("error", subject, message) for message in errors]
    findings += [Finding("warning", subject, message) for message in warnings]
    return findings or [Finding("ok", subject, f"answers and {cap}; context {member.context}")]


async def _examine_fuser(fuser: Fuser) -> Finding:
    async def no_model(model: str, prompt: Conversation) -> Answer:
        raise FusionError("GEN-FUSER asks no pool model")

    answers = [Answer("", text) for text in ("It is Paris.", "Paris is the capital.")]
    job = FusionJob(
        Conversation.of_prompt("What is the capital of France?"),
        answers,
        Ledger(Limit("flops", 1e30)),
        no_model,
    )
    try:
        async with asyncio.timeout(TIMEOUT_S):
            await fuser.fuse(job)
    except (FusionError, TimeoutError) as error:
        return Finding("error", "fuser", str(error) or f"no answer in {TIMEOUT_S} s")
    return Finding("ok", "fuser", "fuses")
