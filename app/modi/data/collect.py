"""Has every pool model answer every prompt, and never asks for an answer that the records already hold."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from modi.config import ModelConfig, PoolConfig
from modi.core.cost import FREE, Cost
from modi.data.client import AskSettings, BatchClient, NoRoomError, open_clients, run_all
from modi.data.estimate import CostEstimate, Lengths, prompts_estimate, self_checks_estimate
from modi.data.records import Record, RecordedAnswer
from modi.data.store import RecordStore
from modi.engine.resolve import abilities_for
from modi.errors import InputError, ModiError
from modi.providers.base import Call, ProviderError
from modi.runtime.progress import Reporter
from modi.signals.self_check import SELF_CHECK

MAX_MISSES_IN_A_ROW = 10


def merged(prompts: Sequence[Record], stored: Mapping[str, Record]) -> list[Record]:
    """The prompts, with the answers that earlier runs collected for them."""
    records = []
    for prompt in prompts:
        earlier = stored.get(prompt.id, prompt)
        if earlier.conversation != prompt.conversation:
            raise InputError(
                f"the records hold another prompt with the id {prompt.id!r}; use a new id or a new file"
            )
        fields = {name: value for name, value in prompt if value not in (None, [])}
        answers = earlier.candidates
        if prompt.reference not in (None, earlier.reference):
            answers = [answer.model_copy(update={"score": None}) for answer in answers]
        records.append(earlier.model_copy(update=fields | {"candidates": answers}))
    return records


@dataclass
class ModelJob:
    """What one model has left to do, and how that went."""

    model: ModelConfig
    self_check: bool
    records: list[Record]  # each lacks its answer, or that answer's self-check
    num_unable: int  # prompts left out for their tools or response format
    num_answered: int = 0
    num_cut: int = 0
    num_too_long: int = 0
    num_unchecked: int = 0
    why_unchecked: str = "its worker gives no log-probabilities"
    last_error: str | None = None
    spent: Cost = FREE
    _num_misses_in_a_row: int = 0  # of self-checks

    @property
    def unanswered(self) -> list[Record]:
        return [record for record in self.records if record.answer_of(self.model.name) is None]

    @property
    def num_failed(self) -> int:
        return len(self.unanswered) - self.num_answered - self.num_too_long

    async def run(self, client: BatchClient, store: RecordStore, reporter: Reporter) -> None:
        queue, advance = iter(self.records), reporter.task(self.model.name, len(self.records))

        async def work() -> None:
            while not client.gave_up and (record := next(queue, None)):
                try:
                    await self._complete(record, client, store)
                except ProviderError as error:  # it leaves a gap, which the next run fills
                    self.num_too_long += isinstance(error, NoRoomError)
                advance(1)

        await run_all(work() for _ in range(client.settings.concurrency))
        self.spent, self.last_error = client.spent, client.last_error

    async def _complete(self, record: Record, client: BatchClient, store: RecordStore) -> None:
        if (answer := record.answer_of(self.model.name)) is None:
            answer = await client.ask(record.conversation)
            store.update(record.model_copy(update={"candidates": [answer]}))
            self.num_answered += 1
            self.num_cut += answer.finish_reason == "length"
        if self.self_check and _lacks_check(answer):
            if (chance := await self._check(record, answer.text, client)) is None:
                self.num_unchecked += 1
            else:
                checked = answer.model_copy(update={"self_check": chance})
                store.update(record.model_copy(update={"candidates": [checked]}))

    async def _check(self, record: Record, answer: str, client: BatchClient) -> float | None:
        """The model's own chance that its answer is right. One that keeps giving none is no longer asked."""
        if not client.member.gives_logprobs or self._num_misses_in_a_row >= MAX_MISSES_IN_A_ROW:
            return None
        prompt = SELF_CHECK.prompt(record.conversation, answer.encode(errors="replace").decode())
        call, chance = Call(prompt, SELF_CHECK.max_tokens, SELF_CHECK.options, needs_logprobs=True), None
        try:
            logprobs = (await client.complete(call))[0].first_token_logprobs
            if (chance := SELF_CHECK.read(logprobs)) is None and logprobs:
                self.why_unchecked = "it began with neither Yes nor No"
        except ProviderError as error:
            self.why_unchecked = str(error)
        self._num_misses_in_a_row = self._num_misses_in_a_row + 1 if chance is None else 0
        return chance


def _lacks_check(answer: RecordedAnswer) -> bool:
    is_whole_text = bool(answer.text.strip()) and not answer.tool_calls and answer.is_whole
    return is_whole_text and answer.self_check is None


class Collector:
    """Adds the answers that some records lack to their store."""

    max_failed_share = 0.0  # of the prompts, which a model may fail without failing the run

    def __init__(
        self, pool: PoolConfig, store: RecordStore, prompts: Sequence[Record], settings: AskSettings
    ) -> None:
        self.pool, self.store, self.settings = pool, store, settings
        self.records, self.jobs = merged(prompts, store.records), list[ModelJob]()
        self.lengths = Lengths(min(pool.nominal_answer_tokens, settings.max_tokens), settings.max_tokens)

    def plan(self, models: Sequence[ModelConfig], self_checking: Collection[str]) -> None:
        """Find each model's work. As in serving, tools and formats go only to models that declare them."""
        able: dict[str, list[Record]] = {model.name: [] for model in models}
        for record in self.records:
            needs = abilities_for(record.conversation_to_send())
            takers = [model for model in models if all(getattr(model, name) for name in needs)]
            if not (takers or record.candidates):
                keys = " and ".join(f"`{name}: true`" for name in needs)
                raise InputError(f"prompt {record.id!r} needs a model that has {keys} in the pool file")
            for model in takers:
                able[model.name].append(record)
        for model in models:
            checks = model.name in self_checking
            answers = [(record, record.answer_of(model.name)) for record in able[model.name]]
            left = [record for record, each in answers if each is None or (checks and _lacks_check(each))]
            self.jobs.append(ModelJob(model, checks, left, len(self.records) - len(answers)))

    def estimates(self, warn: Callable[[str], None]) -> dict[str, CostEstimate]:
        """The cost of each kind of call, by its label."""
        found = {}
        for job in self.jobs:
            name, checked = job.model.name, job.records if job.self_check else []
            with self.pool.blame(f"models[{self.pool.models.index(job.model)}].params"):
                found[name] = prompts_estimate(job.model, job.unanswered, self.lengths)
                found[f"{name}, self-checks"] = self_checks_estimate(job.model, checked, self.lengths)
            if job.num_unable:
                warn(
                    f"{name} is not asked {job.num_unable:,} prompts, since the pool file does not "
                    "say that it takes their `tools` or `response_format`"
                )
        return found

    async def collect(self, reporter: Reporter) -> list[ModelJob]:
        """Store each answer as it arrives. Returns the jobs that had work."""
        self.store.replace(self.records)
        if jobs := {job.model.name: job for job in self.jobs if job.records}:
            async with open_clients(self.pool, jobs, self.settings) as clients:
                await run_all(jobs[each.member.name].run(each, self.store, reporter) for each in clients)
        return list(jobs.values())

    def check_gaps(self, warn: Callable[[str], None]) -> None:
        """Warn of what collecting left out. Raises ModiError if a model failed too many prompts."""
        for job in (job for job in self.jobs if job.num_unchecked):
            warn(f"{job.num_unchecked:,} answers of {job.model.name} have no self-check: {job.why_unchecked}")
        causes = "; ".join(f"{job.model.name}: {job.last_error}" for job in self.jobs if job.num_failed)
        if any(job.num_failed > self.max_failed_share * len(self.records) for job in self.jobs):
            raise ModiError(f"calls failed ({causes}). The answers are saved; run this again for the rest.")
        if causes:
            warn(f"a few calls failed ({causes}); going on without them")
