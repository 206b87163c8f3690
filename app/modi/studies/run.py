"""Evaluates templates on live models, round by round, into logs from which a run can resume."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from modi.config import ModelConfig, PoolConfig
from modi.core.chat_format import read_chat
from modi.data.client import AskSettings, BatchClient, chosen_models, open_clients, run_all
from modi.errors import InputError, NoAnswerError
from modi.prompteval import Comparison, compare
from modi.prompteval.files.run_log import Failure, LoggedAnswer
from modi.prompteval.stopping import widest
from modi.providers.base import ProviderError
from modi.studies.marking import Marker
from modi.studies.material import Cell
from modi.studies.study import Study


def models_named(pool: PoolConfig, names: Sequence[str]) -> dict[str, ModelConfig]:
    """The pool's models of those names, in the order given. With no names, its only model."""
    if not names and len(pool.models) > 1:
        raise InputError(f"choose a --model: {', '.join(each.name for each in pool.models)}")
    return {name: chosen_models(pool, [name])[0] for name in names or [pool.models[0].name]}


class Runner:
    """Asks and scores a study's cells, round by round, until it may stop."""

    def __init__(self, study: Study, pool: PoolConfig, marker: Marker, settings: AskSettings) -> None:
        self.study, self.pool, self.marker, self.settings = study, pool, marker, settings
        self.clients: dict[str, BatchClient] = {}  # By model, once started.
        self.failures: dict[str, dict[Cell, str]] = {model: {} for model in study.logs}  # With their causes.

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """Lock the logs, and start the models."""
        study, judge = self.study, self.marker.judge
        async with AsyncExitStack() as stack:
            for model, log in study.logs.items():
                stack.enter_context(log.appending(study.material.description(study.settings[model])))
            clients = open_clients(self.pool, [*study.logs, *filter(None, [judge])], self.settings)
            members = {each.member.name: each.member for each in await stack.enter_async_context(clients)}
            self.clients = {model: BatchClient(members[model], self.settings) for model in study.logs}
            judging = AskSettings(concurrency=self.settings.concurrency, options={"temperature": 0})
            self.marker.judge_client = BatchClient(members[judge], judging) if judge else None
            yield

    async def run(self, on_cell: Callable[[str], None]) -> Comparison:
        study, width = self.study, self.study.request.width
        while any((work := await asyncio.to_thread(study.next_round, self.failures)).values()):
            await run_all([self._evaluate(model, cells, on_cell) for model, cells in work.items()])
        causes = {model: next(iter(failures.values()), "") for model, failures in self.failures.items()}
        for model, cause in causes.items():
            if not study.scored(model):
                raise NoAnswerError(f"no cell could be evaluated on {model}: {cause}")
        result = await asyncio.to_thread(compare, study.requests())
        for model, estimate in result.models.items():
            if num_left := len(self.failures[model]):
                text = f"{num_left:,} cells are left unevaluated ({causes[model]}); run this again to go on."
                estimate.warnings.append(text)
            if width and widest(estimate.quantiles) > width:
                estimate.warnings.append(f"The run ended with an interval wider than {width:g}.")
        return result

    async def _evaluate(self, model: str, cells: Sequence[Cell], on_cell: Callable[[str], None]) -> None:
        client, queue = self.clients[model], iter(cells)

        async def work() -> None:
            while not client.gave_up and (cell := next(queue, None)):
                await self._evaluate_cell(model, cell)
                on_cell(model)

        await run_all([work() for _ in range(self.settings.concurrency)])
        if client.gave_up:
            advice = f"what was done is in {self.study.logs[model].path}, so run this again to go on"
            raise NoAnswerError(f"{model} keeps failing ({client.last_error}); {advice}")

    async def _evaluate_cell(self, model: str, cell: Cell) -> None:
        log, material = self.study.logs[model], self.study.material
        if (answer := log.answers.get(cell)) is None:
            try:
                said = await self.clients[model].ask(read_chat(material.messages(cell)))
            except ProviderError as error:
                self.failures[model][cell] = str(error)
                log.add(Failure(prompt=cell[0], question=cell[1], error=str(error)))
                return
            facts = said.model_dump(include={"finish_reason", "prompt_tokens", "completion_tokens"})
            answer = LoggedAnswer(prompt=cell[0], question=cell[1], answer=said.text, **facts)
        try:
            await self.marker.mark(answer, material)
            if answer.score is None:
                self.failures[model][cell] = "the scorer gave no verdict"
        finally:  # The answer is paid for, whatever became of its score.
            if answer.score is not None or cell not in log.answers:
                log.add(answer)
