"""Stored weights mean something only while texts are read as they were in training."""

import numpy as np
import pytest

from modi.routing.answer_scorer import TextReader, overlap
from modi.routing.encoders import prompt_stats

PROMPT = "Tom has 12.5 kg of flour (in 3 bags):\n- how much is in `each`?"
ANSWER = "## Steps\n1. Divide **12.5** by 3 = 4.17, roughly.\nThe answer is $4.17$."


def checksum(values):
    values = np.ravel(values)
    return float(values @ np.linspace(1, 2, len(values)))


def test_texts_are_read_as_they_were_in_format_1():
    read = TextReader(PROMPT)
    text = read("small", ANSWER, "4.17")
    sums = map(checksum, (prompt_stats(PROMPT), text.stats, np.sort(text.words)))
    assert list(sums) == pytest.approx([15.23941, 14.28306, 1768640.0], rel=1e-5)
    assert overlap(text, read("large", "Divide it: 4.17", None)) == 0.25
