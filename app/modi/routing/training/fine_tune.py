"""The paper's recipe: train the encoder and its head together, with Huber loss."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from modi.errors import InputError
from modi.routing.recipe import Recipe
from modi.routing.transformer import Tokens, Transformer, build_head
from modi.runtime.progress import Reporter

HEAD_LEARNING_RATE = 1e-3
# In standard deviations: scores of 0 or 1 are fitted by their mean, and outliers are damped.
HUBER_DELTA = 2.0
LENGTH_WEIGHT = 0.5
WARM_UP_SHARE = 0.1
CHECKS_PER_EPOCH = 2
PATIENCE = 3  # checks
MAX_TOKENS_PER_PASS = 1024  # a larger batch is run in parts, to bound memory


def fine_tune(
    encoder: Transformer,
    ids: Sequence[Tokens],
    labels: tuple[np.ndarray, np.ndarray],
    rows: np.ndarray,
    held_out: np.ndarray,
    recipe: Recipe,
    reporter: Reporter,
) -> None:
    """`labels` are quality and log length. Trains on `rows`, and keeps what did best on `held_out`."""
    torch.manual_seed(recipe.seed)
    chance, device = np.random.default_rng(recipe.seed), encoder.model.device
    targets = torch.tensor(np.hstack([_standardised(each) for each in labels]), dtype=torch.float32).to(
        device
    )
    head = build_head(encoder.width, labels[0].shape[1]).to(device)
    network = torch.nn.Sequential(encoder, head)
    optimizer = torch.optim.AdamW(encoder.parameters(), recipe.learning_rate, fused=True)
    optimizer.add_param_group({"params": head.parameters(), "lr": HEAD_LEARNING_RATE})

    def loss_over(rows: np.ndarray) -> float:
        """The mean loss; in training, also its gradient."""
        total = torch.zeros((), device=device)
        for part in _parts(rows, ids):
            loss = _loss(network([ids[row] for row in part]), targets[part]) / len(rows)
            if network.training:
                loss.backward()
            total += loss.detach()
        return float(total)

    batches = [
        batch for _ in range(recipe.epochs) for batch in _batches(rows, ids, recipe.batch_size, chance)
    ]
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (WARM_UP_SHARE * len(batches) + 1), 1 - step / len(batches))
    )
    # With few records, a check every handful of steps would stop before the warm-up ends.
    interval = max(len(batches) // (recipe.epochs * CHECKS_PER_EPOCH), 20)
    best_loss, best_step, best = math.inf, 0, {}
    advance = reporter.task("Fine-tuning", len(batches))
    for step, batch in enumerate(batches, 1):
        network.train()
        loss_over(batch)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        advance(1)
        if step % interval and step < len(batches):
            continue
        network.eval()
        with torch.no_grad():
            loss = loss_over(held_out)
        reporter.note(f"Step {step} of {len(batches)}: validation loss {loss:.4f}")
        if loss < best_loss:
            best_loss, best_step = loss, step
            best = {key: value.to("cpu", copy=True) for key, value in network.state_dict().items()}
        elif step - best_step >= PATIENCE * interval:
            reporter.note(f"Stopped early, and kept the weights of step {best_step}.")
            break
    if not best:
        raise InputError("fine-tuning diverged; lower --learning-rate")
    network.load_state_dict(best)
    encoder.head = head.cpu()
    encoder.freeze()


def _standardised(labels: np.ndarray) -> np.ndarray:
    centred: np.ndarray = labels - np.nanmean(labels, 0)
    centred /= max(float(np.nanstd(centred)), 1e-3)
    return centred


def _loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Summed over rows. A missing label gives no loss."""
    labelled = ~targets.isnan()
    losses = functional.huber_loss(outputs, targets.nan_to_num(), reduction="none", delta=HUBER_DELTA)
    quality, length = (losses * labelled / labelled.sum(1, keepdim=True)).chunk(2, dim=1)
    return quality.sum() + LENGTH_WEIGHT * length.sum()


def _batches(
    rows: np.ndarray, ids: Sequence[Tokens], size: int, chance: np.random.Generator
) -> list[np.ndarray]:
    """One epoch. A batch's prompts are of roughly one length, to save padding."""
    lengths = np.array([len(ids[row]) for row in rows]) * chance.lognormal(0, 0.3, len(rows))
    batches = np.array_split(rows[lengths.argsort()], math.ceil(len(rows) / size))
    return [batches[index] for index in chance.permutation(len(batches))]


def _parts(rows: np.ndarray, ids: Sequence[Tokens]) -> list[list[int]]:
    left = sorted(rows.tolist(), key=lambda row: -len(ids[row]))
    parts = []
    while left:
        size = max(1, MAX_TOKENS_PER_PASS // len(ids[left[0]]))
        parts.append(left[:size])
        left = left[size:]
    return parts
