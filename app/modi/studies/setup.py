"""The models, the logs and the scorer of a live evaluation."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from modi.budget.cost import Cost
from modi.config import ModelConfig, PoolConfig
from modi.core.chat_format import Message
from modi.core.conversation import Conversation
from modi.data.client import AskSettings, BatchClient, chosen_models, open_clients
from modi.data.estimate import Lengths, prompts_estimate
from modi.data.records import Record
from modi.data.score import ask_judge, load_scorer
from modi.errors import InputError
from modi.prompteval.estimates import check_options
from modi.prompteval.files.run_log import RunLog
from modi.prompteval.matrix import to_matrix
from modi.studies.marking import Marker
from modi.studies.study import Study


def models_named(pool: PoolConfig, names: Sequence[str]) -> list[ModelConfig]:
    """In the order given. With no names, the pool's only model."""
    if not names and len(pool.models) > 1:
        raise InputError(f"choose a --model: {', '.join(each.name for each in pool.models)}")
    return [chosen_models(pool, [name])[0] for name in dict.fromkeys(names)] or list(pool.models)


def open_logs(out: Path, models: Sequence[str]) -> dict[str, RunLog]:
    """Several models get a log each, named after `out`; which stays the log of one that it already has."""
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
        self.clients: list[BatchClient] = []  # Once started: the models', and then the judge's.

    def check(self, study: Study) -> None:
        """Raise now whatever would stop the run later."""
        self.marker.check_references(study)
        for model, log in study.logs.items():
            request = study.estimate_request(model)
            check_options(request, to_matrix(request))
            log.check_continues(study.material.description(study.settings[model]))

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
    async def started(self, study: Study) -> AsyncIterator[dict[str, BatchClient]]:
        with ExitStack() as logs:
            for model, log in study.logs.items():
                logs.enter_context(log.appending(study.material.description(study.settings[model])))
            async with open_clients(
                self.pool, [*self.models, *filter(None, [self.judge])], self.settings
            ) as opened:
                members = {client.member.name: client.member for client in opened}
                judging = AskSettings(concurrency=self.settings.concurrency, options={"temperature": 0})
                self.clients = [BatchClient(members[model], self.settings) for model in self.models]
                self.clients += [BatchClient(members[self.judge], judging)] if self.judge else []
                yield dict(zip(self.models, self.clients, strict=False))

    async def _ask_judge(self, prompt: Conversation) -> str:
        return await ask_judge(self.clients[-1], prompt)

    def settings_of(self, model: str, system: str | None) -> dict[str, Any]:
        """All that decides an answer or its score, besides the templates and the questions."""
        names = {"model": model, "served_model": self.models[model].model_id, "judge": self.judge}
        limits = {"max_tokens": self.settings.max_tokens, **self.settings.options}
        return {**names, "scorer": self.marker.scorer.metric, **limits, "system": system}
