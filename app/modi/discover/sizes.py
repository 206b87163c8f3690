"""A served model's size."""

import contextlib
import re
from typing import Any

from modi.errors import ConfigError

_SIZE_IN_NAME = re.compile(r"(?<![a-z\d.])(a?)(\d+(?:\.\d+)?)([bm])(?![a-z\d])", re.IGNORECASE)


def short_name(served: str) -> str:
    return served.rstrip("/").rpartition("/")[2].removesuffix(".gguf")


def size_of(listed: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """From the most exact source there is: the worker, the model's config, or its name."""
    meta = listed["meta"] if isinstance(listed.get("meta"), dict) else {}
    if meta.get("n_params"):
        embeddings = meta.get("n_vocab", 0) * meta.get("n_embd", 0)
        return {
            "params": meta["n_params"] - embeddings
        }, "the worker; for a mixture of experts, give the active count"
    source = str(listed.get("root") or listed.get("id"))
    if "/" in source and ":" not in source:
        from modi.providers.shape import read_shape

        with contextlib.suppress(ConfigError):
            shape = read_shape(source)
            return {
                "params": shape.params,
                "layers": shape.layers,
                "hidden_size": shape.hidden_size,
            }, "its config"
    # An "A3B" after the total is the active size of a mixture of experts.
    sizes = sorted(_SIZE_IN_NAME.findall(short_name(source).replace("_", "-")), key=lambda size: not size[0])
    if sizes:
        _, number, scale = sizes[0]
        return {"params": round(float(number) * (1e9 if scale.lower() == "b" else 1e6))}, "its name; check it"
    return {}, None
