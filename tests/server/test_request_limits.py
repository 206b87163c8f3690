"""Bodies within the size limit that would be costly to refuse one error at a time."""

import tracemalloc

import pytest
from pydantic import ValidationError

from modi.request import GenerateRequest

MANY = 300_000
BODIES = {
    "content parts": {"messages": [{"role": "user", "content": [0] * MANY}]},
    "bad parts in every message": {"messages": [{"role": "user", "content": [0] * 200}] * 2000},
    "messages": {"messages": [0] * MANY},
    "models": {"prompt": "Hi", "models": [0] * MANY},
    "stop texts": {"prompt": "Hi", "stop": [0] * MANY},
    "unknown fields": {"prompt": "Hi", **dict.fromkeys(map(str, range(MANY // 3)))},
    "unknown units": {"prompt": "Hi", "budget": dict.fromkeys(map(str, range(MANY // 3)))},
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_body_full_of_faults_is_refused_on_the_first_few(body):
    tracemalloc.start()
    try:
        with pytest.raises(ValidationError) as refusal:
            GenerateRequest.model_validate(body)
        errors, (_, peak_bytes) = refusal.value.errors(), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(errors) < 5 and peak_bytes < 10_000_000
