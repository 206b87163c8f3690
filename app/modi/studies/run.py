"""Evaluates templates on live models, round by round, into logs from which a run can resume."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from modi.budget.cost import Cost
from modi.config import ModelConfig, PoolConfig
from modi.core.chat_format import Message, read_chat
from modi.core.conversation import Conversation
from modi.data.client import AskSettings, BatchClient, chosen_models, open_clients, run_all
from modi.data.estimate import Lengths, prompts_estimate
from modi.data.records import Record
from modi.data.score import ask_judge, load_scorer
from modi.errors import InputError, NoAnswerError
from modi.prompteval import Comparison, compare
from modi.prompteval.estimates import check_options
from modi.prompteval.files.run_log import Failure, LoggedAnswer, RunLog
from modi.prompteval.matrix import to_matrix
from modi.prompteval.planning import search_round_size
from modi.prompteval.stopping import cells_to_verdict, cells_to_width, widest
from modi.providers.base import ProviderError
from modi.studies.marking import Marker
from modi.studies.study import Cell, Study


def models_named(pool: PoolConfig, names: Sequence[str]) -> list[ModelConfig]:
    """The pool's models of those names, in the order given. With no names, its only model."""
    if not names and len(pool.models) > 1:
        raise InputError(f"choose a --model: {', '.join(each.name for each in pool.models)}")
    return [chosen_models(pool, [name])[0] for name in dict.fromkeys(names)] or list(pool.models)


def open_logs(out: Path, models: Sequence[str]) -> dict[str, RunLog]:
    """A log for each model, named after `out`. That stays the log of a model that it already has."""
    paths = {model: out.with_stem(f"{out.stem}.{re.sub(r'[^A-Za-z0-9._-]', '_', model)}") for model in models}
    if len({path.name.lower() for path in paths.values()}) < len(paths):
        raise InputError(
            "the models' names differ too little to name a log after each; rename one in the pool file"
        )
    shared = RunLog(out)
    return {
        model: shared if shared.model == model or (len(models) == 1 and not path.exists()) else RunLog(path)
        for model, path in paths.items()
    }


class Setup:
    """The models, the scorer and the clients of a live evaluation."""

    def __init__(
        self,
        pool: PoolConfig,
        models: Sequence[str],
        scorer: str | None,
        judge: str | None,
        settings: AskSettings,
    ) -> None:
        self.models = {model.name: model for model in models_named(pool, models)}
        scorer = scorer or ("judge" if judge else "final-answer")
        if judge and scorer.lower() != "judge":
            raise InputError(f"--judge is for scorer judge, not {scorer}")
        if scorer.lower().startswith("bartscore"):
            raise InputError("scorer bartscore is negative, but an estimate needs scores from 0 to 1")
        chosen_models(pool, [judge] if judge else [])
        self.pool, self.judge, self.settings = pool, judge, settings
        loaded = load_scorer(scorer, self._ask_judge if judge else None, pool.answer_pattern)
        self.marker = Marker(loaded, pool.answer_pattern)
        self.clients: dict[str, BatchClient] = {}  # By model, once started.
        self.judge_client: BatchClient | None = None

    def check(self, study: Study) -> None:
        """Raise now whatever would stop the run later."""
        self.marker.check_references(study)
        for model, request in study.estimate_requests().items():
            check_options(request, to_matrix(request))
            study.logs[model].check_continues(study.material.description(study.settings[model]))

    def cost_of(self, model: str, prompts: Sequence[list[Message]], num_calls: int) -> tuple[int, Cost, Cost]:
        """For calls like these: a typical answer's length, their cost at that length, and at the longest."""
        num_tokens = min(self.pool.nominal_answer_tokens, self.settings.max_tokens)
        records = [Record(id="", messages=messages) for messages in prompts]
        scale = num_calls / max(len(prompts), 1)
        _, *costs = prompts_estimate(
            self.models[model], records, Lengths(num_tokens, self.settings.max_tokens)
        )
        typical, most = (Cost(scale * cost.flops, scale * cost.usd) for cost in costs)
        return num_tokens, typical, most

    @asynccontextmanager
    async def started(self, study: Study) -> AsyncIterator[None]:
        with ExitStack() as logs:
            for model, log in study.logs.items():
                logs.enter_context(log.appending(study.material.description(study.settings[model])))
            names = [*self.models, *filter(None, [self.judge])]
            async with open_clients(self.pool, names, self.settings) as opened:
                members = {client.member.name: client.member for client in opened}
                judging = AskSettings(concurrency=self.settings.concurrency, options={"temperature": 0})
                self.clients = {model: BatchClient(members[model], self.settings) for model in self.models}
                self.judge_client = BatchClient(members[self.judge], judging) if self.judge else None
                yield

    async def _ask_judge(self, prompt: Conversation) -> str:
        assert self.judge_client
        return await ask_judge(self.judge_client, prompt)

    def settings_of(self, model: str, system: str | None) -> dict[str, Any]:
        """All that decides an answer or its score, besides the templates and the questions."""
        names = {"model": model, "served_model": self.models[model].model_id, "judge": self.judge}
        limits = {"max_tokens": self.settings.max_tokens, **self.settings.options}
        return {**names, "scorer": self.marker.scorer.metric, **limits, "system": system}


class Runner:
    """Asks and scores a study's cells, round by round, until it may stop."""

    def __init__(self, study: Study, setup: Setup, on_cell: Callable[[str], None]) -> None:
        self.study, self.setup, self.on_cell = study, setup, on_cell
        # A cell that failed is not tried again in the same run.
        self.failures: dict[str, dict[Cell, str]] = {model: {} for model in study.logs}

    async def run(self) -> Comparison:
        study = self.study
        while any((work := await asyncio.to_thread(self._next_round)).values()):
            await run_all([self._evaluate(model, cells) for model, cells in work.items()])
        for model, failures in self.failures.items():
            if not study.scored(model):
                raise NoAnswerError(
                    f"no cell could be evaluated on {model}: {next(iter(failures.values()), '')}"
                )
        result = await asyncio.to_thread(compare, study.estimate_requests())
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
        """Each model's next cells: first those that failed or that another has, so that all end alike."""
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
        requests = study.estimate_requests().values()
        if study.max_regression is not None:
            size = min(size, max(cells_to_verdict(each, study.max_cells) for each in requests))
        elif study.width:
            num_prompts = len(study.material.templates)
            size = min(size, max(cells_to_width(each, num_prompts, study.width) for each in requests))
        return dict.fromkeys(study.logs, study.next_cells(size) if size else [])

    async def _evaluate(self, model: str, cells: Sequence[Cell]) -> None:
        client, log, queue = self.setup.clients[model], self.study.logs[model], iter(cells)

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

        await run_all([work() for _ in range(self.setup.settings.concurrency)])
        if client.gave_up:
            raise NoAnswerError(
                f"{model} keeps failing ({client.last_error}); "
                f"what was done is in {log.path}, so run this again to go on"
            )

    async def _ask(self, client: BatchClient, cell: Cell) -> LoggedAnswer:
        said = await client.ask(read_chat(self.study.messages(cell)))
        facts = said.model_dump(include={"finish_reason", "prompt_tokens", "completion_tokens"})
        return LoggedAnswer(prompt=cell[0], question=cell[1], answer=said.text, **facts)

    async def _score(self, model: str, cell: Cell, answer: LoggedAnswer) -> None:
        log = self.study.logs[model]
        try:
            await self.setup.marker.mark(answer, self.study)
            if answer.score is None:
                self.failures[model][cell] = "the scorer gave no verdict"
        finally:  # The answer is paid for, whatever became of its score.
            if answer.score is not None or cell not in log.answers:
                log.add(answer)
