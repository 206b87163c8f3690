"""What the router's encoder costs on a CPU, and what its short cuts lose.

python -m benchmarks.encoder_cpu [RECORDS...]

For each file of scored records, it also gives the share of the variance in quality and in log length that
the forecaster explains, each prompt left out of the fit in turn.
"""

import argparse
import random
import statistics
import time
from pathlib import Path

import numpy as np

from modi.records.files import read_records
from modi.router.encoder import Encoder
from modi.router.features import prompt_stats
from modi.training.fit_forecaster import fit_forecaster
from modi.training.recipe import DEFAULT_FROZEN_ENCODER, DEFAULT_FROZEN_WINDOW

SHORT, LONG = "What is 873264871 plus two? Answer in one sentence.", "A crate of apples. " * 50
BATCHES = {"18 tokens, alone": [SHORT], "18 tokens, 16 at once": [SHORT] * 16, "128 tokens": [LONG] * 4}
NUM_ROUNDS, MAX_RECORDS = 9, 1000


def load(num_layers: int | None = None) -> Encoder:
    return Encoder(DEFAULT_FROZEN_ENCODER, window=DEFAULT_FROZEN_WINDOW, num_layers=num_layers)


def print_times(encoders: dict[str, Encoder]) -> None:
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(NUM_ROUNDS):
        for name, encoder in encoders.items():
            for label, texts in BATCHES.items():
                batch, started = [encoder.tokenize(text) for text in texts], time.process_time()
                encoder.embed(batch)
                times.setdefault((name, label), []).append(1e3 * (time.process_time() - started) / len(batch))
    print(f"| CPU ms a prompt | {' | '.join(BATCHES)} |\n|---|{'--:|' * len(BATCHES)}")
    for name in encoders:
        print(f"| {name} | {' | '.join(f'{statistics.median(times[name, each]):.1f}' for each in BATCHES)} |")


def explained(path: Path, encoder: Encoder) -> str:
    records = list(read_records(path))
    num_models = max(len(record.candidates) for record in records)
    records = [record for record in records if len(record.candidates) == num_models]
    records = random.Random(0).sample(records, min(len(records), MAX_RECORDS))
    prompts = [record.conversation.text for record in records]
    answers = [sorted(record.candidates, key=lambda answer: answer.model) for record in records]
    quality = np.array([[each.score for each in row] for row in answers], dtype=float)
    log_length = np.log([[max(each.completion_tokens or 0, 1) for each in row] for row in answers])
    vectors = encoder.embed([encoder.tokenize(prompt) for prompt in prompts])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    _, left_out = fit_forecaster(vectors, np.array(list(map(prompt_stats, prompts))), quality, log_length)
    return (
        f"{share_explained(quality, left_out.quality)} / {share_explained(log_length, left_out.log_length)}"
    )


def share_explained(truth: np.ndarray, forecast: np.ndarray) -> str:
    variance = truth.var(0).mean()
    return f"{1 - np.mean((truth - forecast) ** 2) / variance:.3f}" if variance else "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="*", type=Path)
    paths = parser.parse_args().records
    whole, fast = load().freeze(), load(3).freeze(eight_bit=True)
    print_times(
        {
            "6 layers, torch": load(),
            "6 layers, ONNX Runtime": whole,
            "3 layers": load(3).freeze(),
            "3 layers, 8 bits": fast,
        }
    )
    if paths:
        print("\n| Quality / length explained | 6 layers | 3 layers, 8 bits |\n|---|--:|--:|")
    for path in paths:
        print(f"| {path.name} | {explained(path, whole)} | {explained(path, fast)} |", flush=True)


if __name__ == "__main__":
    main()
