"""From scored records to a router."""

from modi.routing.training.dataset import RELATIVE, relative_scores
from modi.routing.training.train import FittedRouter, Saving, expected_saving, fit_router

__all__ = ["RELATIVE", "FittedRouter", "Saving", "expected_saving", "fit_router", "relative_scores"]
