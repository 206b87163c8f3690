"""Evaluates templates on live models, round by round, into logs from which a run can resume."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from modi.config import ModelConfig, PoolConfig
from modi.core.chat_format import read_chat
from modi.data.client import AskSettings, BatchClient, chosen_models, open_clients, run_all
from modi.errors import InputError, NoAnswerError
from modi.prompteval import Comparison, compare
from modi.prompteval.files.run_log import Failure, LoggedAnswer
from modi.prompteval.stopping import widest
from modi.providers.base import ProviderError
from modi.runtime.progress import Reporter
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

    async def run(self, reporter: Reporter) -> None:
        study, judge = self.study, self.marker.judge
        with ExitStack() as locks:
            for model, log in study.logs.items():
                locks.enter_context(log.appending(study.material.description(study.settings[model])))
            names = [*study.logs, judge] if judge else list(study.logs)
            async with open_clients(self.pool, names, self.settings) as opened:
                members = {client.member.name: client.member for client in opened}
                self.clients = {model: BatchClient(members[model], self.settings) for model in study.logs}
                judging = AskSettings(concurrency=self.settings.concurrency, options={"temperature": 0})
                self.marker.judge_client = BatchClient(members[judge], judging) if judge else None
                await self._run_rounds(reporter)

    async def _run_rounds(self, reporter: Reporter) -> None:
        study = self.study
        bars = {model: reporter.task(model, study.max_cells) for model in study.logs}
        for model, advance in bars.items():
            advance(min(len(study.scored(model)), study.max_cells))
        while True:
            work = await asyncio.to_thread(study.next_round, self.failures)
            if not any(work.values()):
                return
            await run_all([self._evaluate(model, cells, bars[model]) for model, cells in work.items()])

    def result(self) -> Comparison:
        study, width = self.study, self.study.request.width
        causes = {model: next(iter(failures.values()), "") for model, failures in self.failures.items()}
        for model, cause in causes.items():
            if not study.scored(model):
                raise NoAnswerError(f"no cell could be evaluated on {model}: {cause}")
        result = compare(study.requests())
        for model, estimate in result.models.items():
            if num_left := len(self.failures[model]):
                text = f"{num_left:,} cells are left unevaluated ({causes[model]}); run this again to go on."
                estimate.warnings.append(text)
            if width and widest(estimate.quantiles) > width:
                estimate.warnings.append(f"The run ended with an interval wider than {width:g}.")
        return result

    async def _evaluate(self, model: str, cells: Sequence[Cell], advance: Callable[[int], None]) -> None:
        client, queue = self.clients[model], iter(cells)

        async def work() -> None:
            while not client.gave_up and (cell := next(queue, None)):
                await self._evaluate_cell(model, cell)
                advance(1)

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
