import pytest
from hypothesis import given
from hypothesis import strategies as st

from modi.providers.transcript import Transcript, split_thinking

CASES = {
    "<think>hmm</think>\n\nFour": "Four",
    "\n<thinking>a\nb</thinking>Four": "Four",
    "[THINK]hmm[/THINK]Four": "Four",
    "<think>never ends": "",
    "  Four": "  Four",
    "<th": "<th",
    "<table>": "<table>",
    "Models write <think>x</think> first.": "Models write <think>x</think> first.",
    "Parse this:\n```\nidea\n</think>\nreply\n```": "Parse this:\n```\nidea\n</think>\nreply\n```",
    "End with this tag:\n</think>\nand go on.": "End with this tag:\n</think>\nand go on.",
    "Tags come in pairs.\n</think> is the second.": "Tags come in pairs.\n</think> is the second.",
    "Close it with </think> or </s>.": "Close it with </think> or </s>.",
}


@pytest.mark.parametrize(("text", "answer"), CASES.items())
def test_only_leading_thinking_is_removed(text, answer):
    assert split_thinking(text)[1] == answer


@given(st.sampled_from(list(CASES)), st.integers(1, 12))
def test_a_stream_gives_the_same_answer_however_it_is_cut(text, size):
    transcript, sent = Transcript(), []
    transcript.stream_to(sent.append, print, print, thinks_first=False)
    for at in range(0, len(text), size):
        transcript.add_text(text[at : at + size])
    assert "".join(sent) == ("" if text == "<th" else CASES[text])  # that may yet become a tag
    assert transcript.thinking_and_text(thinks_first=False)[1] == CASES[text]


def test_a_tag_that_the_template_opened_is_closed_by_the_text():
    assert split_thinking("let me see\n</think>\nFour")[1] == "Four"
    assert split_thinking("let me see, and", thinks_first=True)[1] == ""
