"""`modi ask`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli.common import ConfigOption, echo, flops_text
from modi.errors import InputError, ModiError, explain

if TYPE_CHECKING:
    from modi.reply import Reply
    from modi.request import GenerateRequest

_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)"
_FLOPS_PREFIXES = {"": 1.0, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}


def ask(
    prompt: Annotated[str, typer.Argument(help="The question, or - to read it from standard input.")],
    budget: Annotated[
        str | None, typer.Option(help="20% of asking every model, 0.002usd, 5e12flops or 5tflops.")
    ] = None,
    target_cost: Annotated[
        float | None, typer.Option(help="The share of the best model's cost to spend on average.")
    ] = None,
    config: ConfigOption = None,
    url: Annotated[
        str | None, typer.Option(help="Ask a running service instead of loading the pool.")
    ] = None,
    api_key: Annotated[str | None, typer.Option(envvar="MODI_API_KEY", help="The service's key.")] = None,
    policy: Annotated[
        str | None, typer.Option(help="auto, knapsack, single, all, random, frugalgpt or hybrid-llm.")
    ] = None,
    fuser: Annotated[str | None, typer.Option(help="auto, gen-fuser, vote, select or synthesize.")] = None,
    preset: Annotated[
        str | None, typer.Option(help="A preset of the pool file, paper or llm-blender.")
    ] = None,
    model: Annotated[list[str] | None, typer.Option(help="Choose only from these; may be repeated.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="An upper limit on each answer.")] = None,
    temperature: Annotated[float | None, typer.Option(help="Passed to the models.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds until the answer is due.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole reply as JSON.")] = False,
) -> None:
    """Print one answer, with its bill on standard error."""
    import asyncio

    from pydantic import ValidationError

    from modi.request import GenerateRequest

    fields = {
        "prompt": sys.stdin.read() if prompt == "-" else prompt,
        "budget": budget and parse_budget(budget),
        "target": None if target_cost is None else {"cost": target_cost},
    }
    options = {"policy": policy, "fuser": fuser, "preset": preset, "models": model or None}
    limits = {"max_tokens": max_tokens, "temperature": temperature, "timeout_s": timeout, "stream": False}
    try:
        request = GenerateRequest.model_validate({**fields, **options, **limits})
    except ValidationError as error:
        raise InputError(explain(error)) from error
    reply = asyncio.run(_ask_service(request, url, api_key) if url else _ask_here(request, config))
    if as_json:
        typer.echo(reply.model_dump_json(indent=2))
    else:
        echo(reply.text)
        echo(bill_text(reply), err=True)


def parse_budget(text: str) -> dict[str, float]:
    spelled = text.lower().replace(" ", "")
    if match := re.fullmatch(f"{_NUMBER}%", spelled):
        return {"fraction": float(match[1]) / 100}
    if match := re.fullmatch(rf"\${_NUMBER}|{_NUMBER}usd", spelled):
        return {"usd": float(match[1] or match[2])}
    if match := re.fullmatch(f"{_NUMBER}([mgtp]?)flops?", spelled):
        return {"flops": float(match[1]) * _FLOPS_PREFIXES[match[2]]}
    # No model answers for fewer FLOPs than this, and nobody means so large a fraction or sum.
    if re.fullmatch(_NUMBER, spelled) and float(spelled) >= 1e6:
        return {"flops": float(spelled)}
    raise typer.BadParameter(f"{text!r} has no unit; write 20%, 0.002usd or 5e12flops", param_hint="--budget")


def bill_text(reply: "Reply") -> str:
    budget = reply.budget
    amount = flops_text if budget.unit == "flops" else "${:.3g}".format
    rows = [
        (c.model, f"{c.status}, {c.prompt_tokens}+{c.completion_tokens} tokens, {c.seconds:.1f} s", c.cost)
        for c in reply.candidates
        if c.purpose != "fusion"
    ]
    steps = {"predictor": reply.cost.predictor, "fuser": reply.cost.fuser}
    rows += [(step, "", cost) for step, cost in steps.items() if getattr(cost, budget.unit)]
    name_width, detail_width = max(len(row[0]) for row in rows), max(len(row[1]) for row in rows)
    lines = [
        f"  {name:{name_width}}  {detail:{detail_width}}  {amount(getattr(cost, budget.unit))}"
        for name, detail, cost in rows
    ]
    spent = f"Spent {amount(budget.spent)} of {amount(budget.limit)}. {reply.reason}"
    if reply.finish_reason == "length":
        spent += " It was cut short."
    return "\n".join(["", *lines, spent, *(f"warning: {warning}" for warning in reply.warnings)])


async def _ask_here(request: "GenerateRequest", path: Path | None) -> "Reply":
    from modi.ensemble import Ensemble
    from modi.pool import open_pool
    from modi.pool_file import load_config
    from modi.reply import Notice
    from modi.runtime.checkpoints import is_downloaded

    config = load_config(path)
    unwanted = [m.name for m in config.models if request.models and m.name not in request.models]
    optional = [] if request.models else [m for m in config.models if m.background]
    absent = [m.name for m in optional if not is_downloaded(m.model_id)]
    async with open_pool(config, unloaded=unwanted + absent) as pool:
        reply = await Ensemble(pool).generate(request)
    advice = "{0} is not downloaded yet; `modi serve` or `--model {0}` fetches it."
    reply.notices = [notice for notice in reply.notices if not notice.message.startswith(tuple(absent))]
    reply.notices += [Notice(code="model_skipped", message=advice.format(name)) for name in absent]
    reply.warnings = [notice.message for notice in reply.notices]
    return reply


async def _ask_service(request: "GenerateRequest", url: str, api_key: str | None) -> "Reply":
    from modi.providers import transport
    from modi.reply import Reply

    address = url.rstrip("/").removesuffix("/v1") + "/generate"
    body = request.model_dump(exclude_none=True)
    try:
        async with transport.open_session() as session:
            status, reply = await transport.fetch_json(session, address, transport.headers_for(api_key), body)
    except transport.TRANSPORT_ERRORS as error:
        advice = "Give the address of a running `modi serve`, with http://."
        raise ModiError(f"Cannot reach {url}. {advice}") from error
    if status == 200 and "budget" in reply:
        return Reply.model_validate(reply)
    problem = reply.get("error")
    message = problem.get("message") if isinstance(problem, dict) else None
    raise ModiError(str(message or f"{url} answered HTTP {status}, and not as modi does."))
