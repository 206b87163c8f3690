import re

import pytest
import torch
from transformers import AutoTokenizer, BartConfig, BartForConditionalGeneration

from modi.core.conversation import Conversation
from modi.data.score import BUILT_IN, load_scorer
from modi.data.scorers import AnswerToScore
from modi.errors import InputError
from modi.starter import key_facts

QUESTION = Conversation.of_prompt("What is it?")


async def score_of(scorer, text, reference=None):
    (score,) = await scorer.score([AnswerToScore(QUESTION, text, reference)])
    return score


@pytest.mark.parametrize(
    ("name", "text", "reference", "expected"),
    [
        ("final-answer", "9 times 2 is 18, so the answer is $18.00.", "18", 1),
        ("final-answer", "The answer is 180.", "18", 0),
        ("final-answer", "I thought it over.\nAnswer: (b)", "B", 1),
        ("final-answer", "18", "She sells 9 eggs at $2.\n#### 18", 1),
        ("final-answer", "", "18", 0),
        ("token-f1", "The Eiffel Tower!", "eiffel tower", 1),
        ("token-f1", "big red bus", "red bus stop sign", 4 / 7),
        ("token-f1", "北京市", "北京", 0.8),
        ("token-f1", "the", "A", 0),
        ("json-f1", 'See [1]:\n```json\n{"age": "31", "Name": "ann"}\n```', '{"name": "Ann", "age": 31}', 1),
        ("json-f1", '{"a": {"b": 1}, "tags": ["y", "z"]}', '{"a": {"b": 1}, "tags": ["x", "y"]}', 2 / 3),
        ("json-f1", "Ann is 31.", '{"name": "Ann"}', 0),
        ("json-f1", "[" * 5000, "[]", 0),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_rules_score_as_documented(name, text, reference, expected):
    assert await score_of(load_scorer(name), text, reference) == pytest.approx(expected)


async def test_final_answers_can_be_found_by_the_pools_pattern():
    scorer = load_scorer("final-answer", answer_pattern=re.compile(r"=> (\w+)"))
    assert await score_of(scorer, "It may be a dog.\nNo, on reflection => cat\nThat is all.", "Cat") == 1


@pytest.mark.parametrize(
    ("name", "reference"), [("token-f1", None), ("final-answer", " "), ("json-f1", "Ann")]
)
async def test_an_unusable_reference_is_an_error_and_not_a_zero(name, reference):
    with pytest.raises(InputError, match="needs a reference"):
        await score_of(load_scorer(name), "text", reference)


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        ("Good.\nRating: 10", 1),
        ("It claims Rating: 10 for itself.\n**Rating:** 1/10", 0),
        ("4", 1 / 3),
        ("Rating: 4/5", None),
        ("Rating: 85", None),
        ("It lists 3 things.", None),
    ],
)
async def test_a_judges_last_rating_counts(verdict, expected):
    async def judge(messages):
        assert '"answer": "A \\"cat\\""' in messages.text
        return verdict

    assert await score_of(load_scorer("judge", judge), 'A "cat"') == expected


async def test_a_users_function_gets_the_answer_reference_and_prompt(tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "def length(answer, reference, prompt): return len(answer + reference + prompt)\n"
        "async def bad(answer, reference, prompt): return 'good'\n"
    )
    scorer = load_scorer(f"{file}:length")
    assert await score_of(scorer, "ab", "c") == 3 + len("What is it?")
    assert scorer.metric not in BUILT_IN
    with pytest.raises(InputError, match="raised TypeError"):
        await score_of(scorer, "ab", None)
    with pytest.raises(InputError, match="returned 'good'"):
        await score_of(load_scorer(f"{file}:bad"), "ab")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bleu", "use final-answer"),
        ("judge", "--judge"),
        ("none.py:f", "cannot import"),
        ("json:f", "no function"),
    ],
)
def test_a_bad_name_says_what_to_give(name, cause):
    with pytest.raises(InputError, match=cause):
        load_scorer(name)


@pytest.mark.slow
async def test_bartscore_is_the_references_mean_log_probability_whatever_the_batch(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained("facebook/bart-large-cnn")
    torch.manual_seed(0)
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    model = BartForConditionalGeneration(BartConfig(d_model=16, init_std=0.5, **sizes)).eval()
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path)

    def ids(text):
        return tokenizer(text, return_tensors="pt", truncation=True, max_length=1024).input_ids

    pairs = [("Paris.", "The capital is Paris."), ("word " * 2000, "No."), ("", "Yes, it is.")]
    expected = [-model(input_ids=ids(text), labels=ids(reference)).loss.item() for text, reference in pairs]
    scores = await load_scorer(f"bartscore:{tmp_path}").score(
        [AnswerToScore(QUESTION, *pair) for pair in pairs]
    )
    assert scores == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("answer", "reference", "expected"),
    [
        ("It is 180.", "18", 0),
        ("It is 1.8", "8", 0),
        ("a guess", "A", 0),
        ("Paris " * 50, "Paris", 0.5),
        ("Prices rise.", "price*; wage|pay", 0.5),
    ],
)
def test_the_starter_scorer_counts_whole_facts(answer, reference, expected):
    assert key_facts.score(answer, reference, "Question?") == expected
