import string

import pytest

from modi.core.conversation import Conversation
from modi.errors import InputError
from modi.fusion.gen_fuser import T5_NON_ASCII, survives_t5
from modi.fusion.gen_fuser_api import FuseRequest
from modi.fusion.gen_fuser_model import encode, fuser_input, load_tokenizer

SEPARATOR, FIRST_SENTINEL = 1, 32099
QUESTION = Conversation.of_prompt("Why is the sky blue?")


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer("google/flan-t5-small")


def read_back(tokenizer, **fields):
    ids = encode(FuseRequest(**fields), tokenizer)
    return ids, tokenizer.decode(ids, skip_special_tokens=False)


def test_the_input_is_llm_blenders(tokenizer):
    expected = (
        "Instruction: </s>Input: 2+2?</s>Candidate 0: <extra_id_0>:4</s>Candidate 1: <extra_id_1>:Four</s>"
        "Summarize candidates into a better one for the given instruction:"
    )
    assert fuser_input("", "2+2?", ["4", "Four"]) == expected
    ids, _ = read_back(tokenizer, input="2+2?", candidates=["4", "Four"])
    assert ids == tokenizer.encode(expected, add_special_tokens=False).ids
    assert tokenizer.id_to_token(ids[ids.index(FIRST_SENTINEL) - 1]) == "▁"


@pytest.mark.parametrize("text", ["a</s>b<extra_id_0><pad>", "＜/s＞", "</\x01s>"])
def test_control_text_stays_text(tokenizer, text):
    ids, _ = read_back(tokenizer, instruction=text, input=text, candidates=[text])
    assert (ids.count(SEPARATOR), ids.count(FIRST_SENTINEL), ids.count(0)) == (3, 1, 0)


def test_a_long_candidate_is_cut_to_128_tokens(tokenizer):
    _, text = read_back(tokenizer, candidates=["word " * 300])
    assert text.count("word") == 128
    assert "word...</s>" in text


@pytest.mark.parametrize("max_input_tokens", [1024, 300, 130])
def test_a_long_prompt_leaves_room_for_its_question_and_the_candidates(tokenizer, max_input_tokens):
    prompt = "Read this. " + "filler " * 3000 + "Who won?"
    candidates = ["Ann won. " * 60, "Bob won."]
    ids, text = read_back(tokenizer, input=prompt, candidates=candidates, max_input_tokens=max_input_tokens)
    assert max_input_tokens - 8 <= len(ids) <= max_input_tokens
    assert all(
        part in text for part in ("Read this.", "Who won?", "Ann won.", "Bob won.", "given instruction:")
    )


def test_a_limit_too_small_for_the_format_is_refused(tokenizer):
    with pytest.raises(InputError, match="max_input_tokens"):
        read_back(tokenizer, candidates=["a", "b"], max_input_tokens=20)


@pytest.mark.parametrize(
    "answer",
    [
        "Air scatters blue light more than red (Rayleigh scattering), so it's what we see.",
        "Air scatters light.\n\nBlue is scattered most – about 5.5 times as much as red.",
        "Le ciel est bleu à cause de la diffusion.",
    ],
)
def test_short_prose_survives(answer):
    assert survives_t5(QUESTION, [answer, "Scattering."])


@pytest.mark.parametrize(
    "answer",
    [
        *("def f(x):\n    return x", "print('hi')", "SELECT name FROM users", "ls -la", "Use `len`."),
        *(
            '{"a": 1}',
            "[1, 2]",
            "| a | b |",
            "Steps:\n\n1. Boil.\n\n2. Peel.",
            "Roses are red,\nSky is blue.",
        ),
        *("天空是蓝色的", "Небо голубое", "El niño", "Fine 🙂", "3 < 4", "Blue light scatters. " * 30),
    ],
)
def test_code_layout_other_scripts_and_long_answers_do_not(answer):
    assert not survives_t5(QUESTION, ["Scattering.", answer])


@pytest.mark.parametrize("prompt", ["天空为什么是蓝色的？", "Explain {x: 1}", "Read this. " * 400])
def test_a_prompt_that_t5_cannot_read_does_not(prompt):
    assert not survives_t5(Conversation.of_prompt(prompt), ["Scattering."])


def test_every_character_that_is_let_through_comes_back(tokenizer):
    texts = [f"a{character}b" for character in string.printable + T5_NON_ASCII]
    passed = [text for text in texts if survives_t5(QUESTION, [text])]
    assert len(passed) > 100
    assert [tokenizer.decode(tokenizer.encode(text).ids) for text in passed] == passed
