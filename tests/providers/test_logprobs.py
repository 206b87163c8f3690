import gc

import orjson
import pytest

from modi.providers.transcript import PackedLogprobs
from modi.reply import Reply

TOKENS = [{"token": text, "logprob": -0.1, "bytes": list(text.encode())} for text in ("é", ",", '"]', "")]


@pytest.mark.parametrize("tokens", [[], TOKENS[:1], TOKENS])
def test_they_read_as_the_list_that_they_were(tokens):
    packed = PackedLogprobs(tokens)
    assert list(packed) == orjson.loads(orjson.dumps(packed.as_json())) == tokens
    assert (list(packed[1:]), list(packed[::-1]), list(packed[9:])) == (tokens[1:], tokens[::-1], [])
    assert Reply.model_construct(logprobs=packed).model_dump(include={"logprobs"}) == {"logprobs": tokens}


def test_they_leave_the_collector_nothing_to_walk():
    before = len(gc.get_objects())
    packed = PackedLogprobs(orjson.loads(orjson.dumps(TOKENS[0])) for _ in range(10_000))
    assert len(gc.get_objects()) - before < 1000 < len(packed)
