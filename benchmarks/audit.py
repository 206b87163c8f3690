"""How soon autopilot's audit finds a loss, and how often it falls back for nothing, on simulated verdicts."""

import random
from statistics import median

import numpy as np

from modi.autopilot.guard import BREACH_EVIDENCE, evidence_of_breach
from modi.autopilot.sample import Allowance, is_in_doubt, wanted_spend
from modi.config import AutopilotConfig
from modi.server.store.workloads import Audit, Fit, Workload

ALLOWED, NUM_SAMPLES, NUM_RUNS, SAMPLES_A_LOOK = np.array(0.005), 5000, 100, 10
LOSSES = (0.03, 0.1, 0.25)
# A sample's cost in baseline answers, and the requests that were audited at half of `spend` in the last week.
SAMPLE_COST, EARLIER_REQUESTS = 2.5, 20_000
REQUESTS_A_LOOK, NUM_REQUEST_RUNS = 20, 25


def verdicts(loss: float, noise: float, seed: int) -> np.ndarray:
    """With chance `noise` each, the judge wrongly calls an answer worse, or better."""
    chances = [noise + loss, noise, 1 - 2 * noise - loss]
    return np.random.default_rng(seed).choice([1, -1, 0], NUM_SAMPLES, p=chances)


def samples_until_fall_back(loss: float, noise: float, seed: int) -> int | None:
    losses = verdicts(loss, noise, seed)
    looks = range(SAMPLES_A_LOOK, NUM_SAMPLES + 1, SAMPLES_A_LOOK)
    return next((n for n in looks if evidence_of_breach(losses[:n], ALLOWED) >= BREACH_EVIDENCE), None)


def requests_until_fall_back(loss: float, num_earlier_samples: int, seed: int) -> int:
    """On the default `spend`, for a workload that has learned all it can, and a judge that does not err."""
    random.seed(seed)
    spend, losses, num_samples = AutopilotConfig().spend, verdicts(loss, 0, seed), 0
    audit, fit = Audit(num_samples=num_earlier_samples), Fit(num_samples=1000, cost=0.3, best_cost=0.3)
    workload = Workload("key", "workload", audit=audit, fit=fit)
    allowance, unspent = Allowance(), spend / 2 * EARLIER_REQUESTS
    num_requests = 0
    while audit.evidence < BREACH_EVIDENCE:
        if is_in_doubt(workload):
            allowance.top_up(unspent)
        for _ in range(REQUESTS_A_LOOK):
            unspent += spend
            if (set_aside := allowance.draw(1, 3, spend, wanted_spend(workload, spend))) is not None:
                allowance.settle(set_aside, SAMPLE_COST)
                unspent -= SAMPLE_COST
                num_samples += 1
        num_requests += REQUESTS_A_LOOK
        audit.evidence = evidence_of_breach(losses[:num_samples], ALLOWED)
    return num_requests


if __name__ == "__main__":
    for noise in (0, 0.02, 0.1):
        cells = []
        for loss in (float(ALLOWED), *LOSSES):
            found = [n for seed in range(NUM_RUNS) if (n := samples_until_fall_back(loss, noise, seed))]
            cells.append(
                f"{median(found):,.0f}" if loss in LOSSES else f"{len(found) / NUM_RUNS:.0%} of runs"
            )
        print(f"| {2 * noise:.0%} | {' | '.join(cells)} |")
    for num_earlier in (1000, 5000):
        cells = []
        for loss in LOSSES:
            count = median(requests_until_fall_back(loss, num_earlier, s) for s in range(NUM_REQUEST_RUNS))
            cells.append(f"{count:,.0f} ({loss * count:,.0f})")
        print(f"| {num_earlier:,} | {' | '.join(cells)} |")
