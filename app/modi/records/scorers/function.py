"""Scores with a Python function of the user's."""

import asyncio
import importlib
import inspect
import math
import runpy
from collections.abc import Callable, Sequence
from typing import SupportsFloat

from modi.errors import InputError
from modi.records.scorers.base import Sample, Scorer


class FunctionScorer(Scorer):
    """Calls `function(answer, reference, prompt)`, which may be async."""

    needs_reference = False
    bounded = False

    def __init__(self, target: str) -> None:
        source, _, name = target.rpartition(":")
        self._target, self.metric = target, f"function {name}"
        try:
            names = (
                runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
            )
        except Exception as error:
            raise InputError(f"scorer {target}: cannot import {source}: {error!r}") from error
        if not callable(function := names.get(name)):
            raise InputError(f"scorer {target}: {source} has no function {name!r}")
        self._function: Callable[..., object] = function
        # The function need not be thread-safe, and a slow one must not hold up the event loop.
        self._turn = asyncio.Lock()

    async def score(self, samples: Sequence[Sample]) -> list[float | None]:
        return [await self._call(sample) for sample in samples]

    async def _call(self, sample: Sample) -> float | None:
        arguments = sample.text, sample.reference, sample.conversation.text
        try:
            async with self._turn:
                result = await asyncio.to_thread(self._function, *arguments)
            if inspect.isawaitable(result):
                result = await result
        except Exception as error:
            raise InputError(
                f"scorer {self._target}, called with (answer, reference, prompt), raised {error!r}"
            ) from error
        if result is None:
            return None
        if not isinstance(result, SupportsFloat) or not math.isfinite(result):
            raise InputError(f"scorer {self._target} returned {result!r:.60}; return a finite number or None")
        return float(result)
