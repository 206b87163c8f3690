"""Brings a router of format 1 or 2 to the current format as it loads. Nothing else knows those formats."""

from typing import Any

import numpy as np

_SIGNALS = ["mean_logprob", "final_logprob", "min_logprob", "self_check"]
# Format 2 kept a loss within its target as measured, and within 1.2 points more after two standard errors.
_MARGINS = {"margins": [0, 2, 0.012, False, 0.006]}
_RENAMED = {
    "forecaster.": "predictor.",
    "appraiser.reader": "scorer.reader",
    "appraiser.": "network.",
    "playbook.": "table.",
}


def current_manifest(document: Any, version: object) -> Any:
    if version not in (1, 2):
        return document
    encoder = document.get("encoder")
    if isinstance(encoder, dict) and encoder.get("favours_last_turn"):
        encoder = encoder | {"history_share": 1 / 8}
    tables = document.get("playbooks", {})
    if isinstance(tables, dict):
        tables = {unit: each | _MARGINS if isinstance(each, dict) else each for unit, each in tables.items()}
    # Those routers were not shown tools or schemas.
    return document | {"encoder": encoder, "reads": "text", "signals": _SIGNALS, "tables": tables}


def current_tensors(tensors: dict[str, np.ndarray], version: int, num_models: int) -> dict[str, np.ndarray]:
    if version > 2:
        return tensors
    for old, new in _RENAMED.items():
        tensors = {name.replace(old, new, 1): each for name, each in tensors.items()}
    if version == 1:
        # It has no checksum, and a copy that broke off often ends in zeros.
        if not tensors["predictor.bias"].any():
            raise ValueError("its predictor is all zeros")
        # It knew nothing of signals, which so count for nothing, and did not bound its features.
        shape = num_models, len(_SIGNALS)
        tensors |= {"calibration.centre": np.zeros(shape), "calibration.spread": np.ones(shape)}
        tensors["calibration.weight"] = np.zeros((*shape, 4))
        for name in ("network.hidden_weight", "network.output_weight"):
            tensors[name] = np.pad(tensors[name], [(0, 4), (0, 0)])
    return {"predictor.low": np.array(-np.inf), "predictor.high": np.array(np.inf)} | tensors
