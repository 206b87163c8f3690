"""Made-up records in which each of three models has its subject, and a router trained on them."""

import json
import random

from modi.config import PoolConfig
from modi.data.records import Record
from modi.routing.recipe import Recipe
from modi.routing.training.dataset import build_dataset
from modi.routing.training.train import fit_router
from tests.support.service import MODELS, pool_of

NOWHERE = "http://127.0.0.1:1/v1"
PROMPTS = {
    "sums": "add these numbers together {}",
    "history": "name the year when king {} ruled",
    "poems": "write a poem about river {}",
}
WORDS = " ".join(PROMPTS.values()).replace("{}", "").split()
SKILL = {
    "sums": {"small": 0.97, "medium": 0.6, "large": 0.7},
    "history": {"small": 0.1, "medium": 0.3, "large": 0.9},
    "poems": {"small": 0.3, "medium": 0.7, "large": 0.4},
}
TOKENS = {"sums": 30, "history": 60, "poems": 200}
GOOD_POEM = "The river runs past silver reeds,\nand carries autumn on its back."
BAD_POEM = "Sorry, I cannot write that today,\nso here is nothing much at all."


def make_records(count, seed=0):
    chance, records = random.Random(seed), []
    for index in range(count):
        subject, truth = list(PROMPTS)[index % 3], chance.randrange(1000, 2000)
        candidates = []
        for model, skill in SKILL[subject].items():
            good = chance.random() < skill
            text = f"I worked it out.\nThe answer is {truth if good else chance.randrange(1000)}."
            if subject == "poems":
                text = GOOD_POEM if good else BAD_POEM
            length = round(TOKENS[subject] * chance.lognormvariate(0, 0.2))
            counts = {"prompt_tokens": 20, "completion_tokens": length}
            candidates.append({"model": model, "text": text, "score": float(good), **counts})
        prompt = PROMPTS[subject].format(seed * count + index)
        records.append({"id": str(index), "prompt": prompt, "source": subject, "candidates": candidates})
    return records


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def dataset_of(records):
    return build_dataset(map(Record.model_validate, records), list(MODELS))


def train(records, encoder, folder=None, **recipe):
    recipe = Recipe(str(encoder), **{"freeze_encoder": True, **recipe})
    return fit_router(map(Record.model_validate, records), config_of(NOWHERE), folder, recipe)


def config_of(url, **settings):
    return PoolConfig.model_validate(pool_of(url, **settings))
