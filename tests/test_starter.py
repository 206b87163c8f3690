import pytest

from modi.ensemble import Ensemble
from modi.pool import open_pool
from modi.pool_file import load_config
from modi.providers.counting import ChatEncoder
from modi.request import GenerateRequest
from tests.support.messages import user_message


@pytest.mark.slow
async def test_the_starter_pool_answers_by_its_router_with_only_its_smallest_model_loaded():
    config = load_config()
    assert sum(file.stat().st_size for file in config.router.iterdir()) < 2_000_000
    async with open_pool(config, unloaded=[model.name for model in config.models[1:]]) as pool:
        assert not pool.predictor.warnings
        reply = await Ensemble(pool).generate(GenerateRequest(prompt="What is the capital of Japan?"))
    assert "Tokyo" in reply.text
    assert (reply.predictor, reply.finish_reason) == ("router", "stop")


def test_the_360ms_template_differs_from_its_own_only_in_the_default_system_message():
    config = load_config()
    encoder, system = (
        ChatEncoder(config.models[0].model_id),
        {"role": "system", "content": "You are a helpful assistant."},
    )
    expected = encoder.encode([system, *user_message("Hi")], {})
    for messages in (user_message("Hi"), [system, *user_message("Hi")]):
        assert encoder.encode(messages, config.models[1].extra_body) == expected
