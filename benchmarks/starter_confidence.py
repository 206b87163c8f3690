"""How well confidence tells right answers from wrong: python -m benchmarks.starter_confidence RECORDS

The records are those of `make starter-router`. An answer is right if it has at least half of the key facts.
"""

import argparse
import statistics
from pathlib import Path

from scipy.stats import mannwhitneyu

from modi.data.records import read_records
from modi.starter.key_facts import share_of_facts

SUMMARIES = ("mean_logprob", "min_logprob")
LONG_TOKENS = 16


def row(name: str, judged: list) -> str:
    right, wrong = ([answer for answer, is_right in judged if is_right == side] for side in (True, False))
    tokens = statistics.median(answer.completion_tokens for answer, _ in judged)
    cells = [name, len(judged), len(wrong), f"{tokens:.0f}"]
    for summary in SUMMARIES:
        values = ([getattr(answer, summary) for answer in side] for side in (right, wrong))
        cells.append(f"{mannwhitneyu(*values).statistic / len(right) / len(wrong):.2f}")
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    by_model: dict[str, list] = {}
    for record in read_records(parser.parse_args().records):
        for answer in record.candidates:
            if answer.mean_logprob is not None:
                is_right = share_of_facts(answer.text, record.reference, record.prompt) >= 0.5
                by_model.setdefault(answer.model, []).append((answer, is_right))
    print("| Model | Answers | Wrong | Median tokens | AUC, mean | AUC, least sure token |")
    print("|---|--:|--:|--:|--:|--:|")
    for model, judged in sorted(by_model.items()):
        print(row(f"`{model}`", judged))
        long = [each for each in judged if each[0].completion_tokens >= LONG_TOKENS]
        print(row(f"the same, {LONG_TOKENS} tokens or more", long))


if __name__ == "__main__":
    main()
