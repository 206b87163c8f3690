"""The choices of `modi train`. The command's help reads its defaults here, so this imports nothing heavy."""

from dataclasses import dataclass

DEFAULT_ENCODER = "microsoft/deberta-v3-large"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TUNED_WINDOW = 512
FROZEN_WINDOW = 128
HISTORY_SHARE = 1 / 8  # of the window, for what came before a long conversation's last turn


@dataclass(frozen=True)
class Recipe:
    encoder: str | None = None  # None, if frozen: the cheapest that validates as well as any
    freeze_encoder: bool = False
    window: int | None = None  # the most tokens of a prompt that a neural encoder reads
    validation_share: float = 0.15
    epochs: int = 3
    batch_size: int = 16
    learning_rate: float = 1e-5
    seed: int = 0
    fits_baselines: bool = True  # policies `frugalgpt` and `hybrid-llm`, even if no preset names them
