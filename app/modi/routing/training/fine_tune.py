"""The paper's recipe: train the encoder and its head together, with Huber loss."""

import math

import numpy as np
import torch
from torch.nn import functional

from modi.errors import InputError
from modi.routing.folder import EncoderEntry
from modi.routing.recipe import DEFAULT_ENCODER, HISTORY_SHARE, TUNED_WINDOW, Recipe
from modi.routing.training.dataset import Dataset
from modi.routing.transformer import Transformer, build_head
from modi.runtime.progress import Reporter

LARGE_ENCODER_PARAMS = 5e7
HEAD_LEARNING_RATE = 1e-3
# In standard deviations: scores of 0 or 1 are fitted by their mean, and outliers are damped.
HUBER_DELTA = 2.0
LENGTH_WEIGHT = 0.5
WARM_UP_SHARE = 0.1
CHECKS_PER_EPOCH = 2
PATIENCE = 3  # checks
MAX_TOKENS_PER_PASS = 1024  # a larger batch is run in parts, to bound memory


def fine_tune(
    dataset: Dataset, rows: np.ndarray, held_out: np.ndarray, recipe: Recipe, reporter: Reporter
) -> tuple[EncoderEntry, Transformer]:
    """Trains on `rows`, and keeps the weights that did best on `held_out`."""
    name, window = recipe.encoder or DEFAULT_ENCODER, recipe.window or TUNED_WINDOW
    entry = EncoderEntry(
        name=name, fine_tuned=True, window=window, pooling="cls", history_share=HISTORY_SHARE
    )
    encoder = entry.transformer()
    chance, device = np.random.default_rng(recipe.seed), encoder.model.device
    if device.type == "cpu" and encoder.cost_model.params > LARGE_ENCODER_PARAMS:
        reporter.note("There is no GPU, so fine-tuning can take hours; --freeze-encoder takes minutes.")
    ids = [np.array(encoder.tokenize(prompt), dtype=np.int32) for prompt in dataset.prompts]
    lengths = np.array([len(each) for each in ids])
    labels = np.hstack([_standardised(dataset.quality), _standardised(dataset.log_length)])
    targets = torch.tensor(labels, dtype=torch.float32, device=device)
    torch.manual_seed(recipe.seed)
    head = build_head(encoder.width, len(dataset.models)).to(device)
    network = torch.nn.Sequential(encoder, head)
    optimizer = torch.optim.AdamW(encoder.parameters(), recipe.learning_rate, fused=True)
    optimizer.add_param_group({"params": head.parameters(), "lr": HEAD_LEARNING_RATE})

    def loss_over(rows: np.ndarray) -> float:
        """The mean loss; in training, also its gradient."""
        total = torch.zeros((), device=device)
        left = sorted(rows.tolist(), key=lambda row: -lengths[row])
        while left:
            size = max(1, MAX_TOKENS_PER_PASS // lengths[left[0]])
            part, left = left[:size], left[size:]
            loss = _loss(network([ids[row] for row in part]), targets[part]) / len(rows)
            if network.training:
                loss.backward()
            total += loss.detach()
        return float(total)

    batches = []
    for _ in range(recipe.epochs):
        # A batch's prompts are of roughly one length, to save padding.
        order = (lengths[rows] * chance.lognormal(0, 0.3, len(rows))).argsort()
        epoch = np.array_split(rows[order], math.ceil(len(rows) / recipe.batch_size))
        batches += [epoch[index] for index in chance.permutation(len(epoch))]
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
    return entry, encoder.freeze()


def _standardised(labels: np.ndarray) -> np.ndarray:
    centred = labels - np.nanmean(labels, 0)
    return np.asarray(centred / max(float(np.nanstd(centred)), 1e-3))


def _loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Summed over rows. A missing label gives no loss."""
    labelled = ~targets.isnan()
    losses = functional.huber_loss(outputs, targets.nan_to_num(), reduction="none", delta=HUBER_DELTA)
    quality, length = (losses * labelled / labelled.sum(1, keepdim=True)).chunk(2, dim=1)
    return quality.sum() + LENGTH_WEIGHT * length.sum()
