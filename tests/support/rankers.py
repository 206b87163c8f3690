"""Tiny ranking models, built with no download."""

import torch
from transformers import AutoConfig, AutoTokenizer

from modi.fusion.ranking_networks import PairRM
from tests.support.tiny_deberta import build_deberta

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MARKS = {"source": "source", "cand1": "candidate1", "cand2": "candidate2", "cand": "candidate"}


def build_pair_rm(folder):
    """PairRM's shape, with weights that depend on no random generator."""
    build_deberta(folder)
    tokenizer, config = AutoTokenizer.from_pretrained(folder), AutoConfig.from_pretrained(folder)
    tokenizer.add_tokens([f"<|{mark}|>" for mark in MARKS.values()])
    ids = {f"{key}_prefix_id": tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for key, mark in MARKS.items()}
    config.update({**ids, "n_tasks": 2, "drop_out": 0.05, "sep_token_id": 2, "vocab_size": len(tokenizer)})
    model = PairRM(config).float().requires_grad_(False)
    for name, weight in model.named_parameters():
        wave = (torch.arange(weight.numel(), dtype=torch.float64) ** 2 * 0.37 + len(name)).sin()
        weight.copy_(name.endswith("LayerNorm.weight") + 0.3 * wave.view_as(weight))
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return folder
