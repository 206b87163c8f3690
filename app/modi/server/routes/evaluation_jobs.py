"""What an evaluation worker process does: a request's bytes in, the reply's bytes out."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from modi.errors import InputError
from modi.prompteval import EstimateRequest, PlanRequest, compare, estimate, plan
from modi.prompteval.arrays import Floats
from modi.prompteval.features import Lesson
from modi.prompteval.requests import CompareRequest, validated
from modi.studies.embedding import embed_templates

NICENESS = 5

Job = Callable[[bytes], bytes]


def run_estimate(body: bytes) -> bytes:
    return estimate(validated(EstimateRequest, body), _embed).model_dump_json().encode()


def run_compare(body: bytes) -> bytes:
    return compare(validated(CompareRequest, body).models, _embed).model_dump_json().encode()


def run_plan(body: bytes) -> bytes:
    return plan(validated(PlanRequest, body), _embed).model_dump_json().encode()


def run_limited(job: Job, body: bytes, reply: Path, max_bytes: int) -> None:
    """On a busy machine, generation goes first. Ctrl-C is for the service, which then ends its workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(max(0, NICENESS - os.nice(0)))
    _limit_memory(max_bytes)
    try:
        reply.write_bytes(job(body))
    except MemoryError:
        raise InputError(
            f"this needs over {max_bytes / 1e9:g} GB of memory; use `modi eval` for it"
        ) from None
    finally:
        _limit_memory(None)


def _embed(texts: list[str], lessons: tuple[Lesson, ...] = ()) -> Floats:
    _limit_memory(None)  # The encoder is the operator's, and reserves far more than it uses.
    return embed_templates(texts, lessons)


def _limit_memory(num_more_bytes: int | None) -> None:
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        is_lower = num_more_bytes and (most == resource.RLIM_INFINITY or in_use + num_more_bytes < most)
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + (num_more_bytes or 0) if is_lower else most, most))
