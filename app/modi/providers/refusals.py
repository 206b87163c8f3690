"""Reads a worker's errors, whether they come as a status or inside a stream."""

import email.utils
import re
import time
from collections.abc import Mapping
from typing import Any

from modi.providers.base import Overflow, ProviderError

MAX_ERROR_LENGTH = 500
# A server that is full says so at once. Later than this, the same status may be a proxy that gave up.
MAX_TURNING_AWAY_S = 1.0
# What an error inside a stream would have been as a status, by TGI's, OpenAI's and Anthropic's names.
_STATUSES = {
    **dict.fromkeys(("validation", "template_error"), 422),
    **dict.fromkeys(("invalid_request_error", "invalid_prompt", "context_length_exceeded"), 400),
    **dict.fromkeys(("overloaded", "rate_limit_error", "rate_limit_exceeded"), 429),
    "overloaded_error": 529,
}
_NO_CREDIT_CODES = (
    *("insufficient_quota", "insufficient_balance", "exceeded_current_quota_error"),
    *("billing_error", "billing_hard_limit_reached", "billing_not_active", "Arrearage"),
)
# Matched at the start only, since the rest of a message may quote the client. "You exceeded your current
# quota" is not here: Gemini says that of a rate limit.
_NO_CREDIT_MESSAGE = re.compile(
    r"your credit balance is too low|insufficient (account )?(balance|credit|funds)"
    r"|your (newly created )?team (\S+ )?(has either used all available credits|doesn't have any credits)"
    r"|your prepayment credits are depleted",
    re.IGNORECASE,
)
_STATED_LIMIT = re.compile(
    r"(?:at most|up to|less than or equal to|<=|\d >|\[1,|between 1 and"
    r"|(?:maximum|limit)(?: value)? (?:is|of)) `?(\d{1,3}(?:,\d{3})+|\d{3,7})(?![\w-]|[.,]\d)"
)
# A limit that is stated beside these words may hold for one prompt only.
_OF_THE_PROMPT = re.compile(r"prompt|input|messages|context length|remaining|per min", re.IGNORECASE)
# Groq counts the cap against its limit on tokens a minute, before any is written.
_MINUTE_LIMIT = re.compile(r"Request too large .* Limit (\d{1,9}), Requested (\d{1,9})")
_OVERFLOW = re.compile(
    r"context (length|window|size|limit)|maximum model length|(prompt|input) is too long"
    r"|input token count.{0,20} exceeds|`inputs` (tokens|must have less)|reduce the length of the messages",
    re.IGNORECASE,
)
_PROMPT_COUNTS = (
    re.compile(r"(\d{1,9}) (?:tokens )?(?:(?:in|from) the (?:input )?messages|of text input)"),
    re.compile(
        r"(?:too long:|resulted in|passed|has|contains|Given:|count|request|input|limit:)"
        r" \(?(\d{1,9})\b(?! char)"
    ),
)
_CONTEXT_COUNT = re.compile(
    r"(?:(?:context|model) (?:length|size|window)(?: is| of)?(?: only)?|allowed|limit of|<=|>) \(?(\d{1,9})"
)
_WORD = re.compile(r"[\w.\[\]-]{1,120}")


def refusal(status: int, body: dict[str, Any], headers: Mapping[str, str] | None = None) -> ProviderError:
    error, detail = _described(f"HTTP {status}", status, body), _detail(body)
    # The text of a 401 or 403 may quote a part of the key.
    if error.status in (401, 403) or _from_google(detail, "reason") == "API_KEY_INVALID":
        return ProviderError(f"HTTP {status}: the worker refused the api_key", status=max(status, 401))
    delay = _from_google(detail, "retryDelay").removesuffix("s")
    if error.status != 402:
        error.retry_after_s = _retry_after_s({"retry-after": delay} if delay else headers or {})
    return error


def error_in_stream(chunk: dict[str, Any]) -> ProviderError:
    detail = _detail(chunk)
    given = [detail.get("http_status_code"), detail.get("code")]
    given += [_STATUSES.get(str(name)) for name in (chunk.get("error_type"), given[1], detail.get("type"))]
    status = next((each for each in given if type(each) is int and (400 <= each < 500 or each == 529)), None)
    return _described("error inside the stream", status, chunk)


def may_follow_work(status: int, seconds: float) -> bool:
    """Whether the model may have generated before this error status came."""
    if status in (429, 501, 503, 529):
        return status == 503 and seconds > MAX_TURNING_AWAY_S
    return status >= 500 or status in (408, 499)


def stated_limit(error: ProviderError) -> int | None:
    """The most tokens that a refusal says the model may be asked for; None unless it plainly says so."""
    limits = {int(each.replace(",", "")) for each in _STATED_LIMIT.findall(str(error))}
    return limits.pop() if len(limits) == 1 and not _OF_THE_PROMPT.search(str(error)) else None


def excess_tokens(error: ProviderError) -> int | None:
    """The tokens by which the prompt and the cap pass what the account may ask for in a minute."""
    stated = _MINUTE_LIMIT.search(str(error))
    return int(stated[2]) - int(stated[1]) if stated else None


def redact(error: ProviderError, secrets: list[str]) -> None:
    """Make a worker's words fit to pass on."""
    for secret in secrets:
        error.message = error.message.replace(secret, "[hidden]")
        error.param = None if secret in (error.param or "") else error.param
        error.code = None if secret in (error.code or "") else error.code
    error.message = error.message[:MAX_ERROR_LENGTH]
    error.args = (error.message,)


def _described(where: str, status: int | None, body: dict[str, Any]) -> ProviderError:
    detail = _detail(body)
    message = str(detail.get("message") or detail.get("detail") or detail.get("error") or "no reason given")
    is_coded = detail.get("code") in _NO_CREDIT_CODES or detail.get("type") in _NO_CREDIT_CODES
    if status == 402 or is_coded or _NO_CREDIT_MESSAGE.match(message):  # providers also send 400, 403 or 429
        return ProviderError(f"{where}: its account is out of credit; add some with the provider", status=402)
    param, code = _word(detail.get("param")), _word(detail.get("code"))
    error = ProviderError(f"{where}: {message}", status not in (400, 413, 422), status, param, code)
    error.overflow = _overflow(message, code) if error.is_bad_request else None
    return error


def _overflow(message: str, code: str | None) -> Overflow | None:
    quotes_the_client = "'input':" in message  # as pydantic's errors do
    if code != "context_length_exceeded" and (quotes_the_client or not _OVERFLOW.search(message)):
        return None
    message = re.sub(r"(?<=\d),(?=\d{3})", "", message)
    prompt = next(filter(None, (pattern.search(message) for pattern in _PROMPT_COUNTS)), None)
    context = _CONTEXT_COUNT.search(message)
    return Overflow(int(prompt[1]) if prompt else None, int(context[1]) if context else None)


def _from_google(detail: dict[str, Any], key: str) -> str:
    """A value from the list of `details` in Google's errors."""
    details = detail.get("details")
    given = [each.get(key) for each in details if isinstance(each, dict)] if isinstance(details, list) else []
    return next((each for each in given if isinstance(each, str)), "")


def _detail(body: dict[str, Any]) -> dict[str, Any]:
    return body["error"] if isinstance(body.get("error"), dict) else body


def _word(value: Any) -> str | None:
    return value if isinstance(value, str) and _WORD.fullmatch(value) else None


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if headers.get(name, "").replace(".", "", 1).isdecimal():
            return float(headers[name]) / scale
    date = email.utils.parsedate_tz(headers.get("retry-after"))
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
