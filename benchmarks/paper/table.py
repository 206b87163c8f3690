"""The table of results, beside the published figures."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import stats

from benchmarks.paper.methods import LLM_BLENDER, METHODS, MODI
from modi.data.records import Record

RANDOM_MODEL, ORACLE = "One model at random", "The best answer, in hindsight"
# Test BARTScores from MixInstruct's dataset card and LLM-Blender's results (Jiang, Ren and Lin, 2023).
LLM_BLENDER_FIGURES = {
    "vicuna-13b-1.1": -3.44,
    "oasst-sft-4-pythia-12b-epoch-3.5": -3.45,
    "chatglm-6b": -3.52,
    "llama-7b-hf-baize-lora-bf16": -3.53,
    "alpaca-native": -3.57,
    "moss-moon-003-sft": -3.65,
    "mpt-7b-instruct": -3.72,
    "dolly-v2-12b": -3.83,
    "koala-7B-HF": -3.85,
    "stablelm-tuned-alpha-7b": -4.12,
    "flan-t5-xxl": -4.57,
    RANDOM_MODEL: -3.76,
    ORACLE: -2.87,
    LLM_BLENDER: -3.02,
}
# From a summary of arXiv 2312.16119; the paper's own table was not at hand.
MODI_FIGURES = {LLM_BLENDER: -2.77, MODI: -2.14}
HEADER = (
    "Method",
    "BARTScore",
    "Against LLM-Blender",
    "FLOPs",
    "Fused",
    "LLM-Blender's paper",
    "MODI's paper",
)
LEGEND = """\
{num_records:,} prompts; ± is a 95% interval, paired for the difference. FLOPs are a share of LLM-Blender's.
The two papers' scales differ, so compare within a column. MODI's figures are quoted from a summary.
"""


def results_table(records: Sequence[Record], models: Sequence[str]) -> str:
    """In Markdown."""
    answers = {name: [record.answer_of(name) for record in records] for name in (*models, *METHODS)}
    # For each row of the table: the scores and the FLOPs, by record.
    results = {name: np.array([(a.score, a.flops) for a in own]).T for name, own in answers.items()}
    singles = np.stack([results[name] for name in models])
    results[RANDOM_MODEL] = singles.mean(0)
    results[ORACLE] = np.take_along_axis(singles, singles[:, :1].argmax(0)[None], 0)[0]

    blender_scores, blender_flops = results[LLM_BLENDER]
    rows = [
        (
            name,
            _with_interval(results[name][0]),
            "" if name == LLM_BLENDER else _with_interval(results[name][0] - blender_scores),
            f"{results[name][1].sum() / blender_flops.sum():.0%}",
            f"{np.mean([each.fused for each in answers[name]]):.0%}" if name in METHODS else "",
            *(f"{paper[name]:.2f}" if name in paper else "" for paper in (LLM_BLENDER_FIGURES, MODI_FIGURES)),
        )
        for name in (*models, RANDOM_MODEL, ORACLE, *METHODS)
    ]
    warnings = Counter((name, text) for name in METHODS for each in answers[name] for text in each.warnings)
    notes = "".join(f"{name}, {count:,} times: {text}\n" for (name, text), count in warnings.items())
    return f"{_markdown(HEADER, rows)}\n\n{LEGEND.format(num_records=len(records))}{notes}"


def _with_interval(values: np.ndarray) -> str:
    return f"{values.mean():+.3f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.3f}"


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        f"| {' | '.join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])} |"
        for name, *cells in (header, rule, *rows)
    )
