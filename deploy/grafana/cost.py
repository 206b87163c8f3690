"""The dashboard of what each team spends and what routing saves."""

from deploy.grafana.panels import COUNT, FLOPS, MONEY, SHARE, Json, bars, dashboard, lines, stat, table
from deploy.grafana.queries import KEY, quantile, rate, share, total
from deploy.grafana.teams import QUOTAS_AND_QUALITY, WORKLOADS

ANSWERED, CUT = 'outcome="answered"', 'finish_reason="length"'
NOT_SAMPLES = 'key!="(capture)"'
SAVED = (
    "What the baseline model alone would have cost for the same answers, less everything spent, "
    "samples and the judge included. A named model, or a cut or forced answer, saves nothing. "
    "Negative where ensembles cost more than the baseline."
)


def saved(counter: str, by: str = "") -> str:
    """Samples come off the saving of the key whose requests they are."""
    spent = f"{total(counter, by, NOT_SAMPLES)} - {total(f'sampling_{counter}', by)}"
    return f"({total(f'baseline_{counter}', by)} - {spent})"


def saved_share(counter: str, by: str = "") -> str:
    return share(saved(counter, by), total(f"baseline_{counter}", by))


def spending(counter: str, unit: str, name: str) -> list[list[Json]]:
    def split(by: str, about: str) -> Json:
        return bars(f"{name} by {by}", about, unit, f"{total(counter, by)} > 0", by)

    return [
        [
            split("key", "By the name of the API key."),
            split("model", "The router and GEN-FUSER are in brackets."),
            split("stage", "The predictor, the models' answers, and fusing."),
        ],
        [
            lines(
                f"{name} an hour, by key",
                "The pace of spending.",
                unit,
                {"{{key}}": f"3600 * {rate(counter, 'key')}"},
                stacked=True,
            ),
            lines(
                f"{name} an hour, against the baseline",
                "The gap between the lines is what routing saves.",
                unit,
                {"spent": f"3600 * {rate(counter)}", "baseline": f"3600 * {rate(f'baseline_{counter}')}"},
            ),
            lines(
                f"{name} an hour, measured and estimated",
                "A call that ended with no final count from its worker is estimated from the tokens seen.",
                unit,
                {
                    "measured": f"3600 * ({rate(counter)} - {rate(f'estimated_{counter}')})",
                    "estimated": f"3600 * {rate(f'estimated_{counter}')}",
                },
                stacked=True,
            ),
        ],
    ]


HEADLINES = [
    stat("Money spent", "The sum of the bills. Work with no price counts as 0.", MONEY, total("usd")),
    stat("Money saved", SAVED, MONEY, saved("usd")),
    stat("Share of money saved", "Money saved, over the baseline's cost.", SHARE, saved_share("usd")),
    stat(
        "Share saved",
        "In money where the baseline model has a price, and otherwise in FLOPs.",
        SHARE,
        f"{saved_share('usd')} or {saved_share('flops')}",
    ),
]
SAVING_PARTS = [
    stat(
        "Money saved by the cache",
        "The response cache's part of the money saved.",
        MONEY,
        total("cache_saved_usd"),
    ),
    stat("Answers from the cache", "Exact repeats, which cost nothing.", COUNT, total("cache_hits")),
    stat(
        "Money spent on samples",
        "On samples and the judge. The money saved is net of it.",
        MONEY,
        total("sampling_usd"),
    ),
]
FLOPS_HEADLINES = [
    stat("FLOPs spent", "The sum of the bills.", FLOPS, total("flops")),
    stat("FLOPs saved", SAVED, FLOPS, saved("flops")),
    stat("Share of FLOPs saved", "FLOPs saved, over the baseline's cost.", SHARE, saved_share("flops")),
]
TEAMS = table(
    "Teams",
    "One row for each API key's name. Inspect > Data exports it as CSV.",
    "key",
    "Key",
    [
        ("Money", MONEY, total("usd", "key")),
        ("Money saved", MONEY, saved("usd", "key")),
        ("FLOPs", FLOPS, total("flops", "key")),
        ("FLOPs saved", FLOPS, saved("flops", "key")),
        ("Answers", COUNT, total("requests", "key", ANSWERED)),
        (
            "Money per 1,000 answers",
            MONEY,
            "1000 * " + share(total("usd", "key"), total("requests", "key", ANSWERED)),
        ),
        ("Tokens", COUNT, total("tokens", "key")),
        ("Cut short", COUNT, total("answers", "key", CUT)),
        ("Refused", COUNT, total("refusals", "key")),
        ("Overshoots", COUNT, total("overshoots", "key")),
    ],
)
BUDGETS = [
    lines(
        "Budget use",
        "Used over the request's limit. Near 100%, the budget decides which models answer.",
        SHARE,
        {
            "{{key}} median": quantile(0.5, "modi_budget_use_ratio", "key", KEY),
            "{{key}} p95": quantile(0.95, "modi_budget_use_ratio", "key", KEY),
        },
    ),
    lines(
        "Answers cut short",
        "The share of final answers that hit the budget, max_tokens or the context.",
        SHARE,
        {"{{key}}": share(rate("answers", "key", CUT), rate("answers", "key"))},
    ),
    lines(
        "Overshoots and budget refusals a minute",
        "An overshoot is a worker that ran past its cap: raise its token_margin. A refusal spends nothing.",
        COUNT,
        {
            "overshoots": f"60 * {rate('overshoots')}",
            "budget too small": "60 * " + rate("refusals", where='code="budget_too_small"'),
        },
    ),
]
SELECTIONS = [
    bars("Models asked", "Calls, however they ended.", COUNT, total("calls", "model"), "model"),
    bars(
        "Whose answer was returned",
        "(fused) is text that a fuser wrote.",
        COUNT,
        total("answers", "model"),
        "model",
    ),
    bars(
        "How answers were chosen",
        "What predicted the models' quality, and the fuser that was used; none is a lone answer.",
        COUNT,
        total("methods", "predictor, fuser"),
        "predictor",
        "fuser",
    ),
]
COST = dashboard(
    "modi-cost",
    "modi: cost",
    "What each team spends, on what, and what routing saves. Totals equal the replies' bills.",
    "24h",
    {
        "Totals": [HEADLINES, SAVING_PARTS, [TEAMS]],
        "Money": spending("usd", MONEY, "Money"),
        "Autopilot": [WORKLOADS],
        "Quotas and live quality": [QUOTAS_AND_QUALITY],
        "FLOPs": [FLOPS_HEADLINES, *spending("flops", FLOPS, "FLOPs")],
        "Budgets": [BUDGETS],
        "Selections": [SELECTIONS],
    },
)
