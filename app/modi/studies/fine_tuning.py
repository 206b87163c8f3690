"""PromptEval's fine-tuned embeddings: an encoder learns which templates suited other models."""

import math
from functools import lru_cache

import numpy as np
import torch

from modi.prompteval.arrays import Floats
from modi.prompteval.features import EMBEDDING_DIMENSIONS, TrainingExample
from modi.routing.transformer import Transformer

WINDOW = 128
BATCH_SIZE = 16
NUM_EPOCHS, MIN_STEPS, MAX_STEPS = 4, 20, 60
ENCODER_RATE, HEAD_RATE = 1e-4, 1e-2


@lru_cache(maxsize=1)  # Models that are compared share their examples.
def fine_tuned_embeddings(
    texts: tuple[str, ...], examples: tuple[TrainingExample, ...], encoder_name: str
) -> Floats:
    """A row of unit length for each text, from which each earlier model's effects can be read linearly."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        encoder = Transformer(encoder_name, window=WINDOW)
        projection = torch.nn.Linear(encoder.width, EMBEDDING_DIMENSIONS).to(encoder.model.device)
        _fit(encoder, projection, examples)
    vectors = encoder.eval().embed([encoder.tokenize(text) for text in texts])
    projected = vectors @ projection.weight.detach().cpu().numpy().T
    return np.asarray(projected / np.linalg.norm(projected, axis=1, keepdims=True))


def _fit(encoder: Transformer, projection: torch.nn.Linear, examples: tuple[TrainingExample, ...]) -> None:
    device, tokens = encoder.model.device, [encoder.tokenize(each.text) for each in examples]
    models = torch.tensor([each.model for each in examples], device=device)
    effects = torch.tensor([each.effect for each in examples], device=device)
    effects /= effects.square().mean().sqrt().clamp(min=1e-6)
    # The first output is what the models share; each of the others is one model's departure from it.
    heads = torch.nn.Linear(EMBEDDING_DIMENSIONS, int(models.max()) + 2).to(device)
    groups = [
        {"params": encoder.parameters(), "lr": ENCODER_RATE},
        {"params": [*projection.parameters(), *heads.parameters()], "lr": HEAD_RATE},
    ]
    optimizer = torch.optim.AdamW(groups)
    encoder.train()
    for _ in range(min(MAX_STEPS, max(MIN_STEPS, math.ceil(NUM_EPOCHS * len(examples) / BATCH_SIZE)))):
        batch = torch.randperm(len(examples))[:BATCH_SIZE].tolist()
        outputs = heads(projection(encoder([tokens[index] for index in batch])))
        predicted = outputs[:, 0] + outputs[torch.arange(len(batch)), models[batch] + 1]
        optimizer.zero_grad()
        torch.nn.functional.huber_loss(predicted, effects[batch]).backward()
        optimizer.step()
