"""Can likeness to the baseline's answer replace a judge, on prose?

python benchmarks/prose_agreement.py JUDGED_RECORDS BASELINE MODEL...

Each likeness is asked to tell the answers that the judge finds as good as the baseline's from the rest,
one model at a time, and to pick the half of the prompts on which that model may answer.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from transformers import AutoModel, AutoTokenizer

from modi.data.records import read_records
from modi.data.scorers import TokenF1

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
AS_GOOD_WITHIN = 0.1


@torch.inference_mode()
def embeddings(texts: list[str]) -> np.ndarray:
    tokenizer, model, vectors = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER), []
    for text in texts:
        states = model(**tokenizer(text, truncation=True, max_length=256, return_tensors="pt"))
        vectors.append(torch.nn.functional.normalize(states.last_hidden_state.mean(1))[0].numpy())
    return np.array(vectors)


def main(path: str, baseline: str, *models: str) -> None:
    rows = [{each.model: each for each in record.candidates} for record in read_records(Path(path))]
    texts = {name: [row[name].text for row in rows] for name in (baseline, *models)}
    vectors = {name: embeddings(own) for name, own in texts.items()}
    results: dict[str, list[tuple[float, float]]] = {}
    for name in models:
        gaps = np.array([row[name].score - row[baseline].score for row in rows])
        pairs = list(zip(texts[name], texts[baseline], strict=True))
        signals = {
            "shared words (token F1)": np.array([TokenF1().match(*pair) for pair in pairs]),
            "embedding cosine": (vectors[name] * vectors[baseline]).sum(1),
            "ratio of lengths": np.array([len(own) / (len(other) + 1) for own, other in pairs]),
            "the judge itself": gaps,
        }
        good = gaps >= -AS_GOOD_WITHIN
        for label, signal in signals.items():
            auc = mannwhitneyu(signal[good], signal[~good]).statistic / good.sum() / (~good).sum()
            gain = 100 * (gaps[np.argsort(signal)[len(gaps) // 2 :]].mean() - gaps.mean()) / 2
            results.setdefault(label, []).append((auc, gain))
    for label, figures in results.items():
        print(label, *(f"| AUC {auc:.2f}, {gain:+.1f} points over a random half" for auc, gain in figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
