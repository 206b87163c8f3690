"""Whether everything in the Compose file fits its GPU, by arithmetic on each model's config.json.

The caches follow `max_memory_usage_bytes` in vLLM 0.33.0, which refuses to start without room for one
request of the full length.
"""

from dataclasses import dataclass

import pytest

from modi.fusion.gen_fuser_api import (
    FLAN_T5_XL,
    MAX_ANSWER_TOKENS,
    MAX_INPUT_TOKENS,
    NUM_BEAMS,
    FuserSize,
)
from modi.routing.training.fine_tune import MAX_TOKENS_PER_PASS
from tests.deploy.programs import compose_services, flags_of

GIB = 2**30
BFLOAT16, FLOAT32 = 2, 4
# The least that cards of each size offer to CUDA.
GPU_80_GB, GPU_24_GB = 79 * GIB, 22 * GIB
# Allowances, not measurements: a process's context, vLLM's activations and graphs, and modi's activations.
CUDA_CONTEXT, VLLM_WORKING, MODI_WORKING = GIB / 2, 2 * GIB, GIB
DEBERTA_V3_LARGE_PARAMS = 434e6
# What autograd saves, counted on a CPU in float32 for prompts of 512 tokens. A GPU's bfloat16 needs less.
DEBERTA_ACTIVATIONS_PER_TOKEN = 5.93 * GIB / 1024


@dataclass(frozen=True)
class Shape:
    """Widths are layers times key-value heads times the size of a head."""

    embeddings: int
    full_width: int
    sliding_width: int = 0
    sliding_window: int = 0
    state_bytes: int = 0  # of linear attention, for one request

    def cache_for_one_request(self, flags):
        length, in_flight = int(flags["--max-model-len"]), 2 * int(flags["--max-num-batched-tokens"])
        keys = self.full_width * length + self.sliding_width * min(length, self.sliding_window + in_flight)
        return 2 * keys * BFLOAT16 + 3 * self.state_bytes


SHAPES = {
    "google/gemma-4-12B-it": Shape(262_144 * 3840, 8 * 1 * 512, 40 * 8 * 256, sliding_window=1024),
    "ibm-granite/granite-4.2-3b": Shape(2 * 100_352 * 2560, 40 * 8 * 64),
    "Qwen/Qwen3.5-2B": Shape(
        248_320 * 2048, 6 * 2 * 256, state_bytes=18 * (16 * 128 + 3 * 48) * 128 * FLOAT32
    ),
}


def vllm_memory(services, pool, gpu):
    """What the vLLM servers take together. Each share must hold its model and one request of full length."""
    total = 0
    for service in (each for name, each in services.items() if name.startswith("vllm-")):
        [model] = [each for each in pool.models if each.model_id == service["command"][0]]
        shape, flags = SHAPES[model.model_id], flags_of(service)
        share = gpu * float(flags["--gpu-memory-utilization"])
        weights = (model.params + shape.embeddings) * BFLOAT16
        assert share > weights + VLLM_WORKING + shape.cache_for_one_request(flags), model.name
        total += share + CUDA_CONTEXT
    return total


def fuser_memory(service):
    size = FuserSize.of_t5(FLAN_T5_XL)
    weights = (size.encoder_params + size.decoder_params + 2 * 32_128 * size.hidden_size) * BFLOAT16
    num_tokens = (
        int(flags_of(service)["--max-batch-size"]) * NUM_BEAMS * (MAX_INPUT_TOKENS + MAX_ANSWER_TOKENS)
    )
    cache = num_tokens * size.decoder_layers * 2 * size.hidden_size * BFLOAT16
    return weights + cache + MODI_WORKING + CUDA_CONTEXT


def test_80_gb_hold_the_models_the_fuser_the_api_and_fine_tuning_at_once(compose, pool):
    # The router loads in float32.
    api = DEBERTA_V3_LARGE_PARAMS * FLOAT32 + MODI_WORKING + CUDA_CONTEXT
    # Weights, gradients and Adam's two moments.
    training = 4 * DEBERTA_V3_LARGE_PARAMS * FLOAT32 + CUDA_CONTEXT
    training += MAX_TOKENS_PER_PASS * DEBERTA_ACTIVATIONS_PER_TOKEN
    assert vllm_memory(compose, pool, GPU_80_GB) + fuser_memory(compose["fuser"]) + api + training < GPU_80_GB


def test_24_gb_hold_the_two_smaller_models(pool):
    services = compose_services(COMPOSE_FILE="docker-compose.yml:deploy/compose.24gb.yml")
    assert vllm_memory(services, pool, GPU_24_GB) < GPU_24_GB


def test_a_share_with_no_room_for_the_context_is_caught(pool):
    with pytest.raises(AssertionError, match="granite"):
        vllm_memory(compose_services(GRANITE_MEMORY="0.14"), pool, GPU_80_GB)
