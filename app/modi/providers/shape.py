"""A model's size, read from its config with no weights."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from modi.runtime.checkpoints import loading

if TYPE_CHECKING:
    import torch

# Attention plus a gated feed-forward in every layer. Counting these by formula keeps torch out of a gateway.
_LLAMA_LIKE = {"llama", "mistral", "mixtral", "qwen2", "qwen3", "phi3", "gemma", "gemma2", "granite", "olmo2"}
_NUM_EXPERTS_KEYS = ("num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts")
_NUM_ACTIVE_KEYS = ("num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k")


class Shape(NamedTuple):
    params: int  # without embeddings; for a mixture of experts, the active ones
    layers: int
    hidden_size: int


def read_shape(model_id: str) -> Shape:
    """A model's size. Blocks while its config downloads, and raises ConfigError if it cannot be had."""
    config = read_config(model_id)
    with loading(model_id):
        return _by_formula(config) if config.get("model_type") in _LLAMA_LIKE else _by_building(model_id)


def read_config(model_id: str) -> dict[str, Any]:
    with loading(model_id):
        from transformers.utils.hub import cached_file

        if (path := cached_file(model_id, "config.json")) is None:
            raise FileNotFoundError("it has no config.json")
        return dict(json.loads(Path(path).read_bytes()))


def count_params(stack: "torch.nn.Module", active_share: float = 1.0) -> int:
    """Parameters outside the embedding tables, with `active_share` of those in routed experts."""
    import torch

    tables = {id(part.weight) for part in stack.modules() if isinstance(part, torch.nn.Embedding)}
    weights = {name: weight.numel() for name, weight in stack.named_parameters() if id(weight) not in tables}
    num_in_experts = sum(size for name, size in weights.items() if "experts" in name.split("."))
    return round(sum(weights.values()) - (1 - active_share) * num_in_experts)


def _by_formula(config: dict[str, Any]) -> Shape:
    width, layers, heads = config["hidden_size"], config["num_hidden_layers"], config["num_attention_heads"]
    head_size = config.get("head_dim") or width // heads
    attention = 2 * width * head_size * (heads + (config.get("num_key_value_heads") or heads))
    feed_forward = 3 * width * config["intermediate_size"] * config.get("num_experts_per_tok", 1)
    norms_and_router = width * (2 + config.get("num_local_experts", 0))
    return Shape(layers * (attention + feed_forward + norms_and_router) + width, layers, width)


def _by_building(model_id: str) -> Shape:
    import torch
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(model_id, trust_remote_code=False)
    if not config.is_encoder_decoder:
        config = config.get_text_config()
    with torch.device("meta"):
        stack = AutoModel.from_config(config, trust_remote_code=False)

    def first(keys: tuple[str, ...]) -> int | None:
        return next((value for key in keys if (value := getattr(config, key, None))), None)

    num_experts = first(_NUM_EXPERTS_KEYS) or 1
    params = count_params(stack, (first(_NUM_ACTIVE_KEYS) or num_experts) / num_experts)
    return Shape(params, config.num_hidden_layers, config.hidden_size)
