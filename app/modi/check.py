"""Tries a pool file's claims against its workers, for `modi check`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Literal, NamedTuple

from modi.answers.answer import Answer
from modi.backends import listing, tokens, transport
from modi.backends.abilities import Verdict, try_abilities
from modi.backends.base import BackendError, Call, Transcript
from modi.backends.dialects import GENERIC
from modi.backends.remote import RemoteBackend
from modi.backends.replica import Replica
from modi.budget.ledger import Ledger
from modi.budget.limits import Limit
from modi.config import ModelConfig
from modi.fusion.base import Fuser, FusionError, FusionJob
from modi.messages import Message, user_message
from modi.pool import Pool, PoolModel

TIMEOUT_S = 60
CAP = 16
MAX_NAMES = 20
_QUESTION = user_message("Count from one to fifty in words, separated by commas.")


Level = Literal["ok", "warning", "error"]


class Finding(NamedTuple):
    level: Level
    subject: str
    message: str


async def examine(pool: Pool) -> AsyncIterator[Finding]:
    """Makes six short calls to each replica, and one to the fuser."""
    for member in pool.members.values():
        backend = member.backend
        if isinstance(backend, RemoteBackend):
            for replica in backend.replicas:
                for finding in await _examine_replica(member, backend, replica):
                    yield finding
        elif backend.health == "loading":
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


async def _examine_replica(member: PoolModel, backend: RemoteBackend, replica: Replica) -> list[Finding]:
    config, subject = member.config, f"{member.name} at {replica.url}"
    alone = backend.through(replica, config)
    findings = await _examine_model(PoolModel(config, member.cost, alone), subject, replica.prober.served)
    if any(each.level == "error" for each in findings):
        return findings
    verdicts = await try_abilities(
        backend.through(replica, config.model_copy(update={"developer_role": True}))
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
    transcript, config, dialect = Transcript(), member.config, member.backend.dialect
    served = f" It serves {', '.join(listed[:MAX_NAMES])}." if listed else ""
    try:
        async with asyncio.timeout(TIMEOUT_S):
            counted = await member.backend.count_tokens(_QUESTION, {})
            await member.backend.complete(Call(_QUESTION, CAP, {"temperature": 0}), transcript)
    except (BackendError, TimeoutError) as error:
        return [Finding("error", subject, f"{str(error) or f'no answer in {TIMEOUT_S} s'}.{served}")]

    errors, warnings = [], []
    if transcript.usage and transcript.usage_is_final:
        reserved = (counted or tokens.bound_by(dialect.bound, _QUESTION, {})) + CAP
        if member.backend.thinks_past_cap:
            if not config.is_known_to_think_past_cap:
                errors.append("it bills thinking beyond its cap; set `thinks_past_cap: true` and `context`")
        elif (excess := sum(transcript.usage) - reserved) > config.token_margin:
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
    if not (transcript.answer_text(config.thinks_first).strip() or dialect.hosted):
        warnings.append(
            f"{CAP} tokens gave no answer text; if it thinks first, switch that off in `extra_body`"
        )
    cap = "reserves its context for thinking" if member.backend.thinks_past_cap else "keeps its cap"
    findings = [Finding("error", subject, message) for message in errors]
    findings += [Finding("warning", subject, message) for message in warnings]
    return findings or [Finding("ok", subject, f"answers and {cap}; context {member.context}")]


async def _examine_fuser(fuser: Fuser) -> Finding:
    async def no_model(model: str, messages: Sequence[Message]) -> Answer:
        raise FusionError("GEN-FUSER asks no pool model")

    answers = [Answer("", text, 0.5, 5) for text in ("It is Paris.", "Paris is the capital.")]
    job = FusionJob(
        user_message("What is the capital of France?"), answers, Ledger(Limit("flops", 1e30)), no_model
    )
    try:
        async with asyncio.timeout(TIMEOUT_S):
            await fuser.fuse(job)
    except (FusionError, TimeoutError) as error:
        return Finding("error", "fuser", str(error) or f"no answer in {TIMEOUT_S} s")
    return Finding("ok", "fuser", "fuses")
