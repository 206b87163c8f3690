"""The error for a request that got no answer: whose fault that was, and the bill."""

import math

from modi.engine import report
from modi.engine.state import RequestState
from modi.errors import ModiError, NoAnswerError, OutOfTokensError, RateLimitedError, WorkerRefusedError


def no_answer(state: RequestState) -> ModiError:
    bill = report.bill(state)
    details = bill.model_dump(mode="json")
    causes = "; ".join(f"{each.model}: {each.error}" for each in bill.candidates if each.error)
    if state.live_call:
        message = (
            f"The answer broke off after part of it was sent ({causes}). Check the worker, and ask again."
        )
        return NoAnswerError(message, **details)

    errors = [call.error for call in state.calls if call.error]
    pauses = [error.retry_after_s or 1 for error in errors if error.is_rate_limit]
    refusals = [error for error in errors if error.is_bad_request]
    num_out_of_tokens = sum(
        each.status == "empty" and (call.was_cut or each.completion_tokens >= each.max_tokens)
        for call in state.calls
        if (each := call.candidate)
    )
    if not state.calls or len(pauses) + len(refusals) + num_out_of_tokens < len(state.calls):
        causes = causes or "timeout_s ran out before any model was asked"
        message = f"No model gave an answer ({causes}). Check the workers, or raise timeout_s or the budget."
        return NoAnswerError(message, **details)
    if num_out_of_tokens:
        message = (
            f"No model gave an answer ({causes}). Raise the budget or max_tokens, or ask for less thinking."
        )
        return OutOfTokensError(message, **details)
    if pauses:
        wait_s = math.ceil(min(pauses))
        message = f"Every model that could answer is at its rate limit ({causes}). Retry in {wait_s} s."
        return RateLimitedError(message, retry_after_s=wait_s, **details)
    # Clients act on a provider's own code, such as `context_length_exceeded`.
    details |= {"param": refusals[0].param, "code": refusals[0].code or WorkerRefusedError.code}
    return WorkerRefusedError(f"The request was refused ({causes}).", **details)
