"""Has every pool model answer every prompt, and never asks for an answer that the records already hold."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from modi.config import ModelConfig
from modi.core.conversation import Conversation
from modi.data.client import BatchClient, NoRoomError, run_all
from modi.data.records import Record, RecordedAnswer
from modi.data.store import RecordStore
from modi.engine.resolve import abilities_for
from modi.errors import InputError
from modi.providers.base import Call, ProviderError
from modi.signals.self_check import SELF_CHECK

MAX_MISSES_IN_A_ROW = 10


class SelfChecker:
    def __init__(self, client: BatchClient) -> None:
        self.problem = "its worker gives no log-probabilities"  # why the latest check had no result
        self._client, self._num_misses_in_a_row = client, 0

    async def chance_right(self, conversation: Conversation, answer: str) -> float | None:
        if not self._client.member.gives_logprobs or self._num_misses_in_a_row >= MAX_MISSES_IN_A_ROW:
            return None
        prompt = SELF_CHECK.prompt(conversation, answer.encode(errors="replace").decode())
        try:
            transcript, _ = await self._client.complete(
                Call(prompt, SELF_CHECK.max_tokens, SELF_CHECK.options, needs_logprobs=True)
            )
        except ProviderError as error:
            self.problem = str(error)
        else:
            if (chance := SELF_CHECK.read(transcript.first_token_logprobs)) is not None:
                self._num_misses_in_a_row = 0
                return chance
            if transcript.first_token_logprobs:
                self.problem = "it began with neither Yes nor No"
        self._num_misses_in_a_row += 1
        return None


@dataclass(frozen=True, slots=True)
class PendingWork:
    """What one model has left to do."""

    model: ModelConfig
    records: list[Record]  # each lacks its answer, or that answer's self-check
    self_check: bool = False
    num_unable: int = 0  # prompts left out for their tools or response format

    @property
    def unanswered(self) -> list[Record]:
        return [record for record in self.records if record.answer_of(self.model.name) is None]


@dataclass(slots=True)
class Tally:
    num_answered: int = 0
    num_cut: int = 0
    num_too_long: int = 0
    num_failed: int = 0
    num_unchecked: int = 0
    why_unchecked: str = ""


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


def work_left(
    records: Sequence[Record], models: Sequence[ModelConfig], self_checking: Collection[str] = ()
) -> list[PendingWork]:
    """Each model's work. As when serving, tools and response formats go only to models that declare them."""
    needs = [abilities_for(record.conversation_to_send()) for record in records]
    for record, names in zip(records, needs, strict=True):
        if not record.candidates and not any(_is_able(model, names) for model in models):
            keys = " and ".join(f"`{name}: true`" for name in names)
            raise InputError(f"prompt {record.id!r} needs a model that has {keys} in the pool file")
    works = []
    for model in models:
        able = [record for record, names in zip(records, needs, strict=True) if _is_able(model, names)]
        checks = model.name in self_checking
        left = [
            record
            for record in able
            if (answer := record.answer_of(model.name)) is None or (checks and _lacks_check(answer))
        ]
        works.append(PendingWork(model, left, checks, len(records) - len(able)))
    return works


def _is_able(model: ModelConfig, abilities: Sequence[str]) -> bool:
    return all(getattr(model, name) for name in abilities)


def _lacks_check(answer: RecordedAnswer) -> bool:
    is_whole_text = answer.text.strip() and not answer.tool_calls and answer.is_whole
    return bool(is_whole_text) and answer.self_check is None


async def collect_from(
    client: BatchClient, work: PendingWork, store: RecordStore, concurrency: int, on_done: Callable[[], None]
) -> Tally:
    """Store each answer as it arrives. A call that fails leaves a gap, which the next run fills."""
    tally, queue, checker = Tally(), iter(work.records), SelfChecker(client)

    async def complete(record: Record) -> None:
        if (answer := record.answer_of(work.model.name)) is None:
            answer = await client.ask(record.conversation)
            store.update(record.model_copy(update={"candidates": [answer]}))
            tally.num_answered += 1
            tally.num_cut += answer.finish_reason == "length"
        if work.self_check and _lacks_check(answer):
            if (chance := await checker.chance_right(record.conversation, answer.text)) is None:
                tally.num_unchecked, tally.why_unchecked = tally.num_unchecked + 1, checker.problem
            else:
                checked = answer.model_copy(update={"self_check": chance})
                store.update(record.model_copy(update={"candidates": [checked]}))

    async def take_turns() -> None:
        while not client.gave_up and (record := next(queue, None)):
            try:
                await complete(record)
            except NoRoomError:
                tally.num_too_long += 1
            except ProviderError:
                pass
            on_done()

    await run_all([take_turns() for _ in range(concurrency)])
    tally.num_failed = len(work.unanswered) - tally.num_answered - tally.num_too_long
    return tally
