"""Trains the soak's router on made-up records."""

import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.load.worker import CONCLUSION, PROMPT_TOKENS
from benchmarks.soak.clients import PROMPTS

NUM_RECORDS = 600
# For each of `PROMPTS`: `small` will do for the first, and the second needs two models that agree.
SKILLS = ({"small": 0.99, "medium": 0.99, "large": 0.99}, {"small": 0.8, "medium": 0.85, "large": 0.99})


def train_router(models: list[dict[str, Any]], folder: Path) -> None:
    """Writes `router` in the folder."""
    rng, records, pool = random.Random(0), folder / "records.jsonl", folder / "training.yaml"
    counts = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": len(CONCLUSION)}
    with records.open("w") as file:
        for number in range(NUM_RECORDS):
            answers = []
            for model, skill in SKILLS[number % 2].items():
                is_right = rng.random() < skill
                text = f"The answer is {4 if is_right else rng.randrange(5, 999)}."
                answers.append({"model": model, "text": text, "score": float(is_right), **counts})
            record = {"id": number, "prompt": PROMPTS[number % 2].format(number), "candidates": answers}
            print(json.dumps(record), file=file)
    pool.write_text(json.dumps({"models": models}))
    command = ["train", records, "--config", pool, "--out", folder / "router", "--freeze-encoder"]
    subprocess.run([sys.executable, "-m", "modi", *command], check=True, stdout=subprocess.DEVNULL)
