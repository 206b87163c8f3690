"""The requests and replies of GEN-FUSER, over HTTP or in one process."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from modi.config import Prices
from modi.core.cost import Cost, CostModel, total
from modi.errors import ConfigError
from modi.request import Integer, Strict

# The settings that GEN-FUSER was trained and published with.
MAX_INPUT_TOKENS = 1024
MAX_ANSWER_TOKENS = 128
NUM_BEAMS = 4


class FuserSize(BaseModel):
    """The size of a T5 model, which sets its cost. Parameters are counted without embeddings."""

    encoder_params: PositiveInt
    decoder_params: PositiveInt
    encoder_layers: PositiveInt
    decoder_layers: PositiveInt
    hidden_size: PositiveInt

    @classmethod
    def of_t5(cls, config: Mapping[str, Any]) -> "FuserSize":
        if config.get("model_type") not in ("t5", "mt5"):
            raise ConfigError(f"a GEN-FUSER is a T5 model, not {config.get('model_type')}")
        width, num_layers = config["d_model"], config["num_layers"]
        attention = width * (4 * config["num_heads"] * config["d_kv"] + 1)
        is_gated = config.get("feed_forward_proj", "").startswith("gated")
        feed_forward = width * ((3 if is_gated else 2) * config["d_ff"] + 1)
        num_decoder_layers = config.get("num_decoder_layers") or num_layers
        return cls(
            encoder_params=num_layers * (attention + feed_forward) + width,
            decoder_params=num_decoder_layers * (2 * attention + feed_forward) + width,
            encoder_layers=num_layers,
            decoder_layers=num_decoder_layers,
            hidden_size=width,
        )

    def cost(self, prices: Prices, input_tokens: int, output_tokens: int, num_beams: int) -> Cost:
        """Each half pays for its own tokens, and the decoder for every beam."""
        encoder = CostModel(self.encoder_params, self.encoder_layers, self.hidden_size, prices.input, 0)
        decoder = CostModel(self.decoder_params, self.decoder_layers, self.hidden_size, 0, prices.output)
        return total([encoder.of(input_tokens), *[decoder.of(0, output_tokens)] * num_beams])


# The shape of `llm-blender/gen_fuser_3b`.
FLAN_T5_XL = {
    "model_type": "t5",
    "d_model": 2048,
    "d_ff": 5120,
    "d_kv": 64,
    "num_heads": 32,
    "num_layers": 24,
    "feed_forward_proj": "gated-gelu",
}


class FuseRequest(Strict):
    instruction: str = ""
    input: str = ""
    candidates: Annotated[list[str], Field(min_length=1, max_length=8)]
    """Best first."""
    max_input_tokens: Annotated[Integer, Field(ge=1, le=MAX_INPUT_TOKENS)] = MAX_INPUT_TOKENS
    max_output_tokens: Annotated[Integer, Field(ge=1, le=MAX_ANSWER_TOKENS)] = MAX_ANSWER_TOKENS
    num_beams: Annotated[Integer, Field(ge=1, le=NUM_BEAMS)] = NUM_BEAMS
    expected_size: FuserSize | None = None
    """The size that the caller has budgeted for. A fuser of another size refuses."""


class FuseUsage(BaseModel):
    input_tokens: NonNegativeInt
    output_tokens: NonNegativeInt  # of the longest beam; every beam is billed for as many
    num_beams: Annotated[int, Field(ge=1, le=NUM_BEAMS)]


class FuseReply(BaseModel):
    text: str
    finish_reason: Literal["stop", "length"]
    usage: FuseUsage


class FuserInfo(BaseModel):
    model: str
    size: FuserSize
