"""How a call ended, in the reply's words."""

from typing import Literal

from modi.backends.base import BackendError, Transcript
from modi.backends.transcript import WHOLE
from modi.reply import Status

Unfinished = Literal["timeout", "stalled", "cancelled"]
# A call that ends so has an answer, though only the first is whole.
ANSWERED = ("ok", "truncated", "filtered", "refused", "invalid")
_PROBLEMS = {"timeout": "it did not finish in time", "filtered": "its worker's content filter stopped it"}


def status_of(
    transcript: Transcript, error: BackendError | None, said_something: bool, if_unfinished: Unfinished
) -> Status:
    if error:
        return "failed"
    if transcript.finish_reason is None:
        return "timeout" if if_unfinished == "stalled" else if_unfinished
    if transcript.finish_reason == "content_filter":
        return "filtered"
    if transcript.refusal:
        return "refused"
    if not said_something:
        return "empty"
    if transcript.finish_reason in WHOLE:
        return "ok"
    return "truncated" if transcript.finish_reason == "length" else "failed"


def problem_of(
    status: Status, transcript: Transcript, error: BackendError | None, stalled_for_s: float | None
) -> str | None:
    if status == "empty":
        ran_out = transcript.finish_reason == "length"
        return "it used its tokens up before any answer text" if ran_out else "its answer was blank"
    if status == "timeout" and stalled_for_s:
        return f"its worker was silent for {stalled_for_s:g} s"
    return str(error) if error else _PROBLEMS.get(status)
