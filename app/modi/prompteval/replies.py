"""What an estimate and a plan say."""

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from modi.prompteval.requests import Goal, Method, Setting, Target, Verdict


class _Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Interval(_Reply):
    low: float
    high: float


class Band(_Reply):
    low: list[float]
    high: list[float]


class Figure(_Reply):
    value: float
    low: float | None
    high: float | None

    @staticmethod
    def within(value: float, low: float, high: float) -> "Figure":
        """The interval is widened to hold the value."""
        return Figure(value=value, low=min(low, value), high=max(high, value))


class Lead(Figure):
    """A difference of two scores."""

    p_better: float | None
    """The chance that it is above zero. A tie counts half."""


class Quantile(Figure):
    q: float


class PromptEstimate(_Reply):
    id: int | str
    estimate: float
    low: float | None
    high: float | None
    observed: int
    """How many of its cells are evaluated."""
    p_best: float | None
    """The chance that it is the best prompt. Prompts that tie share it."""
    over_baseline: Lead | None = None
    """Its score less that of the request's `baseline`."""
    cut: int = 0
    """How many of its answers were cut off. Likewise `unparsed`, and `failed`, which have no score."""
    unparsed: int = 0
    failed: int = 0


class Summary(_Reply):
    """A score's distribution over prompts."""

    mean: Figure
    spread: Figure
    quantiles: list[Quantile]


class SubtaskEstimate(Summary):
    id: int | str
    num_questions: int
    observed: int


class ChoiceEffect(_Reply):
    choice: str
    num_prompts: int
    effect: Figure
    """What it adds to the score in place of the baseline's choice, with the other factors held."""


class FactorEffect(_Reply):
    factor: str
    baseline: str
    """The choice of the request's `baseline`, or else of the first prompt."""
    matters: bool | None
    """Whether any two choices differ, by intervals that hold for all pairs at once."""
    choices: list[ChoiceEffect]


class Bounds(_Reply):
    """What holds whatever the cut, unparsed and failed answers would have scored."""

    mean: Interval
    least_spread: float


class SubtaskLead(Figure):
    id: int | str


class PromptVerdict(_Reply):
    id: int | str
    verdict: Verdict
    lead: Figure
    """Its score less the baseline's. The verdict is read from this interval."""
    num_pairs: int
    """How many questions were tried with both it and the baseline."""
    paired: bool
    """Whether the lead comes from those alone. If they are too few, it comes from the fitted model."""
    subtasks: list[SubtaskLead]
    num_worse: int
    num_better: int
    worse: list[int | str]
    """The questions on which it scored below the baseline, the largest change first. A long list is cut."""
    better: list[int | str]


class Gate(_Reply):
    """Whether any prompt scores more than `max_regression` below the baseline."""

    verdict: Verdict
    max_regression: float
    prompts: list[PromptVerdict]


class Estimate(_Reply):
    """Intervals and chances are null for a method that has none."""

    method: Method
    target: Target
    level: float
    num_questions: int
    distribution: list[float]
    """One accuracy per prompt, sorted. Its nth value belongs to the nth worst prompt, whichever that is.

    For `new_prompts`, 201 even quantiles of further prompts.
    """
    band: Band | None
    """An interval for each value of `distribution`."""
    quantiles: list[Quantile]
    mean: float
    mean_interval: Interval | None
    spread: float
    """The standard deviation of accuracy over prompts."""
    spread_interval: Interval | None
    prompts: list[PromptEstimate]
    """In the order of the request."""
    baseline: int | str | None = None
    subtasks: list[SubtaskEstimate] = []
    macro_average: Summary | None = None
    """With each subtask weighing the same. In the other figures, each question does."""
    factors: list[FactorEffect] = []
    """The one with the largest effects first."""
    bounds: Bounds | None = None
    gate: Gate | None = None
    """Given if the request has `max_regression`."""
    version: str
    """modi's. With `seed` and `settings`, it is what reproduces the result."""
    seed: int
    settings: dict[str, Setting]
    warnings: list[str]


class PromptLead(Lead):
    id: int | str


class Difference(_Reply):
    """The score of `model` less that of `other`."""

    model: str
    other: str
    paired: bool
    """Whether it comes from the cells that both have, of which there are `num_cells`."""
    num_cells: int
    mean: Lead
    prompts: list[PromptLead]
    """Empty unless it is paired."""


class Comparison(_Reply):
    models: dict[str, Estimate]
    p_median_beats: dict[str, dict[str, float]]
    """`[a][b]` is the chance that a's median prompt scores above b's. A tie counts half."""
    differences: list[Difference] = []
    warnings: list[str] = []


class PlannedCell(TypedDict):
    prompt: int | str
    question: int | str


class CellsForecast(_Reply):
    """How many more cells it takes until no quantile's interval is wider than `width`."""

    width: float
    cells: int
    cells_low: int
    """Most studies need from `cells_low` to `cells_high`."""
    cells_high: int
    usd: float | None
    """The price of `cells`, if the request has `usd_per_cell`."""


class Plan(_Reply):
    goal: Goal
    cells: list[PlannedCell]
    forecast: CellsForecast | None = None
    warnings: list[str]
