"""How soon autopilot's audit finds a loss, and how often it falls back for nothing, on simulated verdicts."""

from statistics import median

import numpy as np

from modi.autopilot.guard import BREACH_EVIDENCE, evidence_of_breach

ALLOWED, NUM_SAMPLES, NUM_RUNS, SAMPLES_A_LOOK = 0.005, 5000, 100, 10


def samples_until_fall_back(loss: float, noise: float, seed: int) -> int | None:
    """With chance `noise` each, the judge wrongly calls an answer worse, or better."""
    chances = [noise + loss, noise, 1 - 2 * noise - loss]
    losses, allowed = (
        np.random.default_rng(seed).choice([1, -1, 0], NUM_SAMPLES, p=chances),
        np.array(ALLOWED),
    )
    looks = range(SAMPLES_A_LOOK, NUM_SAMPLES + 1, SAMPLES_A_LOOK)
    return next((n for n in looks if evidence_of_breach(losses[:n], allowed) >= BREACH_EVIDENCE), None)


if __name__ == "__main__":
    for noise in (0, 0.02, 0.1):
        cells = []
        for loss in (ALLOWED, 0.03, 0.1, 0.25):
            found = [n for seed in range(NUM_RUNS) if (n := samples_until_fall_back(loss, noise, seed))]
            cells.append(
                f"{len(found) / NUM_RUNS:.0%} of runs" if loss == ALLOWED else f"{median(found):,.0f}"
            )
        print(f"| {2 * noise:.0%} | {' | '.join(cells)} |")
