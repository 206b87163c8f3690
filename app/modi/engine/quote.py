"""Step 2: price each model for the prompt, and fix the limit. Any refusal comes before anything is spent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from modi.backends import tokens
from modi.budget.limits import Limit
from modi.engine import limits
from modi.engine.options import NEGLIGIBLE_BUDGET_SHARE, count_prompt, options_for
from modi.engine.resolved import ResolvedRequest
from modi.errors import InputError, ModiError, NotReadyError, PromptTooLongError
from modi.policies.option import ModelOption
from modi.runtime.bulk import off_loop_if_large

_LOADING = "it is still loading"
_UNSIZED = "it has no `params`, so a budget in FLOPs cannot price it"
_UNCAPPED = "its provider bills thinking beyond any cap"


@dataclass(frozen=True, slots=True)
class Quote:
    limit: Limit
    options: Sequence[ModelOption]  # one for each model of the request
    skipped: Mapping[str, str]  # why a model cannot be asked, whatever the amount
    slack: float  # what the limit leaves after the cheapest way to answer

    @property
    def askable(self) -> list[ModelOption]:
        return [option for option in self.options if option.model not in self.skipped]


async def quote_request(request: ResolvedRequest, held: Limit | None = None, exact: bool = False) -> Quote:
    """`held` takes the place of the request's own limit. With `exact`, every prompt count is fetched."""
    size = tokens.size_of(request.messages, request.model_options)
    limit = held or await off_loop_if_large(size, limits.named_limit, request)
    options = await options_for(request, request.members, request.messages, {})
    exact = exact or _strains_a_quota(request, options[0].max_prompt_tokens)
    if counts := await count_prompt(request, options, request.messages, limit, exact):
        options = await options_for(request, request.members, request.messages, counts)
    skipped = {option.model: why for option in options if (why := _obstacle(request, option, limit))}
    if len(skipped) == len(options):
        raise _nothing_to_ask(skipped)
    if request.budget is None and held is None:
        limit = limits.default_limit(request, [each for each in options if each.model not in skipped], limit)
    assert limit
    if limit.weights != options[0].limit.weights:
        options = [replace(option, limit=limit) for option in options]
    slack = limits.slack(request, [each for each in options if each.model not in skipped], limit)
    return Quote(limit, options, skipped, slack)


def _strains_a_quota(request: ResolvedRequest, max_prompt_tokens: int) -> bool:
    return any(
        each.tokens and max_prompt_tokens > NEGLIGIBLE_BUDGET_SHARE * each.tokens for each in request.quotas
    )


def _obstacle(request: ResolvedRequest, option: ModelOption, limit: Limit | None) -> str | None:
    member = request.pool.members[option.model]
    if member.backend.health == "loading":
        return _LOADING
    if option.max_tokens < option.min_tokens:
        return f"a prompt of {option.prompt_tokens} tokens fills its context of {member.context}"
    if not option.cost.params and any(each and not each.usd for each in (request.budget, request.max_budget)):
        return _UNSIZED
    if not option.cost.params and any(quota.flops for quota in request.quotas):
        return _UNSIZED
    if member.backend.thinks_past_cap:
        is_capped = limit or any(quota.usd or quota.flops or quota.tokens for quota in request.quotas)
        if is_capped and not member.context:
            return f"{_UNCAPPED}, and it has no `context` to bound that"
        if limit and (least := limit.weigh(option.worst_case(option.min_tokens))) > limit.amount:
            return f"{_UNCAPPED}, so a call must reserve {limits.rounded_up(least):g} {limit.unit}"
    return None


def _nothing_to_ask(skipped: Mapping[str, str]) -> ModiError:
    reasons = "; ".join(f"{model}: {why}" for model, why in skipped.items())
    if _LOADING in skipped.values():
        return NotReadyError(f"No model can answer yet ({reasons}). Try again shortly.")
    if _UNSIZED in skipped.values():
        return InputError(f"budget: no model can be asked ({reasons}). Give it in usd.", param="budget")
    if any(why.startswith(_UNCAPPED) for why in skipped.values()):
        return InputError(f"budget: no model can be held within it ({reasons}).", param="budget")
    return PromptTooLongError(f"prompt: it is too long for every model ({reasons}). Shorten it.")
