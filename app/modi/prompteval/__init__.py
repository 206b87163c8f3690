"""How much a model's score depends on the wording of the prompt, from a small sample of evaluations."""

from modi.prompteval.comparison import compare
from modi.prompteval.estimates import estimate
from modi.prompteval.planning import plan
from modi.prompteval.replies import Comparison, Estimate, Plan
from modi.prompteval.requests import EstimateRequest, Observation, PlanRequest

__all__ = [
    "Comparison",
    "Estimate",
    "EstimateRequest",
    "Observation",
    "Plan",
    "PlanRequest",
    "compare",
    "estimate",
    "plan",
]
