"""Made-up records in which prompts tell nothing, and the small model's confidence tells much."""

import math
import random

from modi.bench.cases import Cases
from modi.bench.replay import open_replayer
from modi.bench.report import Basis, make_table
from modi.bench.settings import EVERYONE
from modi.data.records import Record
from modi.runtime.progress import Reporter
from tests.support.service import MODELS
from tests.support.world import NOWHERE, config_of

QUESTION = "Which of these, if any, is the right answer to the question of the day? " * 4 + "{:06}"


def make_quiz(count, seed=0, signal="mean_logprob", hard_share=0.3):
    """`small` is right unless a question is hard, `medium` half of the time, and `large` nearly always."""
    chance, records = random.Random(seed), []
    for index in range(count):
        is_hard, truth = chance.random() < hard_share, chance.randrange(100, 999)
        skills = {"small": 0.1 if is_hard else 0.99, "medium": 0.5, "large": 0.95}
        candidates = []
        for model, skill in skills.items():
            good = chance.random() < skill
            text = str(truth if good else chance.randrange(100, 999))
            counts = {"prompt_tokens": 80, "completion_tokens": 1}
            candidates.append({"model": model, "text": text, "score": float(good), **counts})
        sure = chance.uniform(0.2, 0.7) if is_hard else chance.uniform(0.9, 0.999)
        candidates[0][signal] = math.log(sure) if signal == "mean_logprob" else sure
        prompt = QUESTION.format(seed * count + index)
        records.append({"id": str(index), "prompt": prompt, "candidates": candidates})
    return records


async def replayed(router, records, *settings, **pool):
    """The row of each setting, against `large`."""
    cases = Cases(list(map(Record.model_validate, records)), list(MODELS), [])
    async with open_replayer(config_of(NOWHERE, baseline_model="large", **pool), router, cases) as replayer:
        outcomes = await replayer.replay(cases.records, settings, Reporter())
    outcomes.setdefault(EVERYONE, outcomes[settings[0]])
    table = make_table(outcomes, Basis("usd", "large", router.manifest.scale))
    return [table.row(setting) for setting in settings]
