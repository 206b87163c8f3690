"""How well final answers find agreement: python benchmarks/final_answers.py RECORDS...

Scores are 0 or 1. Two answers that agree should have the same score, and two right ones should agree.
"""

import sys
import time
from itertools import combinations
from pathlib import Path

from modi.answers.final import final_answer
from modi.data.records import read_records


def measure(path: Path) -> str:
    records = list(read_records(path))
    started = time.process_time()
    rows = [[(final_answer(each.text), each.score) for each in record.candidates] for record in records]
    microseconds = (time.process_time() - started) * 1e6 / sum(map(len, rows))
    pairs = [
        (one is not None and one == other, score, other_score)
        for row in rows
        for (one, score), (other, other_score) in combinations(row, 2)
    ]
    false = [score != other_score for agree, score, other_score in pairs if agree]
    found = [agree for agree, score, other_score in pairs if score == other_score == 1]
    return (
        f"{path.name}: {sum(false) / len(false):.2%} of {len(false):,} agreeing pairs differ in score; "
        f"{sum(found) / len(found):.1%} of right pairs agree; {microseconds:.0f} µs an answer"
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(measure(Path(name)))
