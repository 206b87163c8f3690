"""Evaluates templates on live models, round by round, into logs from which a run can resume."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from modi.core.chat_format import read_chat
from modi.data.client import BatchClient, run_all
from modi.errors import NoAnswerError
from modi.prompteval import Comparison, compare
from modi.prompteval.files.run_log import Answer, Failure
from modi.prompteval.planning import search_round_size
from modi.prompteval.stopping import cells_to_verdict, cells_to_width, widest
from modi.providers.base import ProviderError
from modi.studies.marking import Marker
from modi.studies.study import Cell, Study


class Runner:
    def __init__(
        self,
        study: Study,
        clients: Mapping[str, BatchClient],
        marker: Marker,
        concurrency: int,
        on_cell: Callable[[str], None],
    ) -> None:
        self.study, self.clients, self.marker = study, clients, marker
        self.concurrency, self.on_cell = concurrency, on_cell
        # A cell that failed is not tried again in the same run.
        self.failures: dict[str, dict[Cell, str]] = {model: {} for model in clients}

    async def run(self) -> Comparison:
        study = self.study
        while any((work := await asyncio.to_thread(self._next_round)).values()):
            await run_all([self._evaluate(model, cells) for model, cells in work.items()])
        for model, failures in self.failures.items():
            if not study.scored(model):
                raise NoAnswerError(
                    f"no cell could be evaluated on {model}: {next(iter(failures.values()), '')}"
                )
        result = await asyncio.to_thread(
            compare, {model: study.estimate_request(model) for model in self.clients}
        )
        for model, estimate in result.models.items():
            if failures := self.failures[model]:
                cause = next(iter(failures.values()))
                estimate.warnings.append(
                    f"{len(failures):,} cells are left unevaluated ({cause}); run this again to go on."
                )
            if study.width and widest(estimate.quantiles) > study.width:
                estimate.warnings.append(f"The run ended with an interval wider than {study.width:g}.")
        return result

    def _next_round(self) -> dict[str, list[Cell]]:
        """First the cells that failed before or that another model has, so that all end on the same ones."""
        study, tried, work = self.study, self.study.tried(), {}
        spent = {model: study.scored(model) | failures.keys() for model, failures in self.failures.items()}
        for model, log in study.logs.items():
            missing = [cell for cell in tried if cell not in spent[model]]
            paid_for = [cell for cell in missing if cell in log.answers]
            room = max(0, study.max_cells - len(spent[model]) - len(paid_for))
            work[model] = paid_for + [cell for cell in missing if cell not in log.answers][:room]
        if any(work.values()) or (size := study.max_cells - len(tried)) <= 0:
            return work
        if study.goal == "best":
            size = search_round_size(len(tried), study.max_cells)
        requests = [study.estimate_request(model) for model in self.clients]
        if study.max_regression is not None:
            size = min(size, max(cells_to_verdict(each, study.max_cells) for each in requests))
        elif study.width:
            num_prompts = len(study.material.templates)
            size = min(size, max(cells_to_width(each, num_prompts, study.width) for each in requests))
        return dict.fromkeys(self.clients, study.next_cells(size) if size else [])

    async def _evaluate(self, model: str, cells: Sequence[Cell]) -> None:
        client, log, queue = self.clients[model], self.study.logs[model], iter(cells)

        async def work() -> None:
            while not client.gave_up and (cell := next(queue, None)):
                try:
                    answer = log.answers.get(cell) or await self._ask(client, cell)
                except ProviderError as error:
                    self.failures[model][cell] = str(error)
                    log.add(Failure(prompt=cell[0], question=cell[1], error=str(error)))
                else:
                    await self._score(model, cell, answer)
                self.on_cell(model)

        await run_all([work() for _ in range(self.concurrency)])
        if client.gave_up:
            raise NoAnswerError(
                f"{model} keeps failing ({client.last_error}); "
                f"what was done is in {log.path}, so run this again to go on"
            )

    async def _ask(self, client: BatchClient, cell: Cell) -> Answer:
        said = await client.ask(read_chat(self.study.messages(cell)))
        facts = said.model_dump(include={"finish_reason", "prompt_tokens", "completion_tokens"})
        return Answer(prompt=cell[0], question=cell[1], answer=said.text, **facts)

    async def _score(self, model: str, cell: Cell, answer: Answer) -> None:
        log = self.study.logs[model]
        try:
            await self.marker.mark(answer, self.study)
            if answer.score is None:
                self.failures[model][cell] = "the scorer gave no verdict"
        finally:  # The answer is paid for, whatever became of its score.
            if answer.score is not None or cell not in log.answers:
                log.add(answer)
