import os

import numpy as np
import pytest

from modi.core.chat_format import read_chat
from modi.errors import ConfigError
from modi.routing.recipe import SENTENCE_ENCODER
from modi.routing.transformer import TokenWindow, Transformer, embed_texts


@pytest.fixture(scope="module", params=["deberta", "minilm"])
def model(request, encoder):
    return Transformer(str(encoder) if request.param == "deberta" else SENTENCE_ENCODER, window=32).freeze()


def test_a_long_prompt_keeps_both_of_its_ends(model):
    ids = model.tokenize("write a poem " + "numbers " * 100_000 + "name the year")
    assert len(ids) == 32
    assert ids[:4] == model.tokenize("write a poem")[:-1]
    assert ids[-4:] == model.tokenize("name the year")[1:]


def test_special_tokens_in_a_prompt_stay_text(model):
    ids = model.tokenize("a [SEP] [CLS][PAD] </s> [MASK]")
    assert set(ids[1:-1]).isdisjoint(model.tokenizer.all_special_ids)


def test_a_batch_gives_each_text_the_vector_it_gets_alone(model):
    batch = [
        model.tokenize(text)
        for text in ("write a poem about", "", "name the year when king ruled", "the year a king ruled")
    ]
    np.testing.assert_allclose(model.embed(batch), [model.embed([ids])[0] for ids in batch], atol=0.05)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_onnx_runtime_gives_torchs_vectors_whatever_shares_the_batch(pooling, monkeypatch):
    model = Transformer(SENTENCE_ENCODER, pooling, num_layers=2)
    batch = [model.tokenize(text) for text in ("", "Why is the sky blue?", "a king ruled " * 30, "2 + 2")]
    expected = [model.embed([ids])[0] for ids in batch]
    model.freeze()
    monkeypatch.setattr(model, "forward", None)
    np.testing.assert_allclose(model.embed(batch), expected, atol=1e-4)
    assert os.environ["ORT_DISABLE_TELEMETRY"]


def test_eight_bit_vectors_are_close_to_the_exact_ones_and_do_not_depend_on_the_batch(monkeypatch):
    monkeypatch.setattr("modi.routing.transformer.best_device", lambda: "cpu")
    model = Transformer(SENTENCE_ENCODER, num_layers=3)
    batch = [
        model.tokenize(text) for text in ("Why is the sky blue?", "a king ruled " * 30, "What is 2 + 2?")
    ]
    exact = model.embed(batch)
    rounded = model.freeze(eight_bit=True).embed(batch)
    errors = np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert 0.001 < errors.min() < errors.max() < 0.1
    np.testing.assert_allclose(rounded, [model.embed([ids])[0] for ids in batch], atol=1e-4)


def test_only_the_layers_that_are_kept_are_billed_and_saved(tmp_path):
    half = Transformer(SENTENCE_ENCODER, num_layers=3)
    assert (half.cost_model.layers, half.cost_model.params) == (3, pytest.approx(5.4e6, rel=0.02))
    half.save(tmp_path)
    batch = [half.tokenize("a king ruled")]
    np.testing.assert_allclose(
        Transformer(str(tmp_path), num_layers=3).embed(batch), half.embed(batch), atol=1e-5
    )


def chat(*turns):
    roles = ["user", "assistant"] * len(turns)
    return read_chat([{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]).text


def test_a_long_conversation_is_read_as_its_last_turn_after_a_little_history(model):
    window = TokenWindow(model.tokenizer, 32, history_share=1 / 8)
    ids = window(chat("write a poem", "numbers " * 5000 + "king", "name the year"))
    assert ids == window("numbers numbers king name the year")
    ids = window(chat("write a poem", "king " * 9, "name " + "numbers " * 5000 + "year"))
    assert (len(ids), ids[:5], ids[-2:]) == (32, window("king king king name")[:-1], window("year")[1:])


@pytest.mark.parametrize(
    "text", [chat("a poem", "king", "the year"), chat("write " + "numbers " * 99 + "\n\nuser: year"), ""]
)
def test_a_short_conversation_and_a_lone_prompt_are_read_as_ever(model, text):
    assert TokenWindow(model.tokenizer, 32, history_share=1 / 8)(text) == model.tokenize(text)


def test_texts_of_like_meaning_lie_close():
    cat, kitten, tax = embed_texts(["a cat sleeps", "a kitten naps", "income tax law"], SENTENCE_ENCODER)
    assert cat @ kitten > cat @ tax + 0.3
    assert cat @ cat == pytest.approx(1)


def test_a_folder_with_no_encoder_is_named(tmp_path):
    with pytest.raises(ConfigError, match=tmp_path.name):
        Transformer(str(tmp_path))
