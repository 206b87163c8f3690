from modi.core.cost import CostModel
from modi.routing.options import Forecast, Length, ModelOption


def option(name, size, quality, tokens=100, max_tokens=4000, sigma=0.3, prompt_tokens=10):
    """One token costs `size`."""
    forecast = Forecast(quality, Length(tokens, sigma))
    return ModelOption(
        name, CostModel(size / 2), forecast, prompt_tokens, prompt_tokens, min(16, max_tokens), max_tokens
    )
