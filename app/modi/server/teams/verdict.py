"""Whether a served answer agrees with the baseline's, as scorer `agreement` would have it."""

import re

import anyio.to_process

from modi.answers.equivalence import equivalent, is_mathematics
from modi.answers.final import Stated, final_answer, stated_answer
from modi.answers.normalize import quantity_in
from modi.runtime.bulk import off_loop_if_large


async def agrees(served: str, baseline: str, pattern: re.Pattern[str] | None) -> bool | None:
    """None where the baseline wrote prose, which only a judge could compare."""
    if served.split() == baseline.split():
        return True
    wanted, other = await off_loop_if_large(len(baseline), _read, baseline, pattern)
    if not wanted:
        return None
    given, one = await off_loop_if_large(len(served), _read, served, pattern)
    if not (one and other and given):
        return False
    are_formulas = is_mathematics(one.text) and is_mathematics(other.text)
    if given != wanted and are_formulas and not (quantity_in(given) and quantity_in(wanted)):
        # Comparing formulas can take seconds, during which it would hold up every request.
        return await anyio.to_process.run_sync(equivalent, one, other, cancellable=True)
    return equivalent(one, other)


def _read(text: str, pattern: re.Pattern[str] | None) -> tuple[str | None, Stated | None]:
    return final_answer(text, pattern), stated_answer(text, pattern)
