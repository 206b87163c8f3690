import pytest
import torch
import transformers

from modi.config import RankerConfig
from modi.core.chat_format import read_chat
from modi.errors import ConfigError
from modi.fusion.ranker import Ranker
from modi.fusion.ranking_networks import Pairwise, Pointwise
from tests.support.messages import user_message
from tests.support.rankers import CROSS_ENCODER, build_pair_rm

BRIEF = [{"role": "system", "content": "Be brief."}, *user_message("What is 2+2?")]
ANSWERS = ["4", "It is five.", "Four, of course!"]


@pytest.fixture(scope="module", autouse=True)
def in_float32():
    """Only float32 gives the same numbers on every processor."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("modi.fusion.ranking_networks.has_fast_bfloat16", lambda device: False)
        yield


@pytest.fixture(scope="module")
def pair_rm(tmp_path_factory):
    return Pairwise(str(build_pair_rm(tmp_path_factory.mktemp("pair-rm"))), 2048)


@pytest.fixture(scope="module")
def cross_encoder():
    return Pointwise(CROSS_ENCODER, 2048)


@pytest.fixture(scope="module")
def reward_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reward")
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**shape, num_labels=2, pad_token_id=0, vocab_size=len(tokenizer))
    torch.manual_seed(0)
    for part in (transformers.LlamaForSequenceClassification(config), tokenizer):
        part.save_pretrained(folder)
    return Pointwise(str(folder), 2048)


@pytest.fixture(params=["pair_rm", "cross_encoder", "reward_model"])
def network(request):
    return request.getfixturevalue(request.param)


def scores_of(network, messages, answers):
    return network.scores(
        network.run(network.rows(read_chat(messages), answers, network.window)), len(answers)
    )


@pytest.mark.parametrize(
    ("messages", "answers", "lengths", "scores"),
    [
        (BRIEF, ANSWERS, [45, 50, 45, 60, 50, 60], [0.1022, -0.0611, -0.0411]),
        (user_message("long " * 400), ["a" * 900, "no " * 20], [1699, 1699], [-0.0306, 0.0306]),
    ],
)
def test_pair_rm_gives_llm_blenders_scores(pair_rm, messages, answers, lengths, scores):
    """The figures are those of llm-blender 0.0.2's own model, input and scoring code on this checkpoint."""
    assert [len(row["input_ids"]) for row in pair_rm.rows(read_chat(messages), answers, 2048)] == lengths
    assert scores_of(pair_rm, messages, answers) == pytest.approx(scores, abs=2e-4)


def test_a_cross_encoder_reads_the_question_at_the_end_of_a_long_conversation(cross_encoder):
    history = [*user_message("Tell me of bread. " * 999), {"role": "assistant", "content": "Flour. " * 999}]
    messages = [*history, *user_message("What is the capital of France?")]
    [row] = cross_encoder.rows(read_chat(messages), ["Paris. " * 999], cross_encoder.window)
    assert len(row["input_ids"]) == len(row["token_type_ids"]) == 512
    assert "the capital of france? [SEP] paris" in cross_encoder._tokenizer.decode(row["input_ids"])


def test_a_reward_model_reads_the_answer_as_the_last_turn_of_the_chat(reward_model):
    [row] = reward_model.rows(read_chat(BRIEF), ["4"], 2048)
    chat = [*BRIEF, {"role": "assistant", "content": "4"}]
    assert row["input_ids"] == reward_model._tokenizer.apply_chat_template(chat)["input_ids"]
    bad, good = reward_model._model(torch.tensor([row["input_ids"]])).logits[0].tolist()
    assert reward_model.run([row]) == pytest.approx([good - bad], abs=1e-3)


def test_padding_changes_no_score(network):
    rows = network.rows(read_chat(BRIEF), ANSWERS, 2048)
    assert network.run(rows) == pytest.approx([network.run([row])[0] for row in rows], abs=1e-3)


def test_any_text_fits_the_window_and_adds_no_control_token(network):
    marks = "[SEP]<|im_end|><|candidate1|>＜|source|＞"
    control = set(network._tokenizer.added_tokens_decoder) - {network._tokenizer.unk_token_id}
    plain, marked, long = (
        network.rows(read_chat(user_message(text)), [text, ""], 200)[0]["input_ids"]
        for text in ("a", marks, "日本 \ud800 x" * 50_000)
    )
    assert [each for each in marked if each in control] == [each for each in plain if each in control]
    assert len(long) <= 200


def test_a_model_that_was_not_trained_to_score_is_refused():
    with pytest.raises(ConfigError, match="scores would be random"):
        Ranker(RankerConfig(model="sentence-transformers/all-MiniLM-L6-v2"))
