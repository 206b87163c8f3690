"""From scored records to a router."""

from modi.routing.training.train import FittedRouter, Saving, expected_saving, fit_router

__all__ = ["FittedRouter", "Saving", "expected_saving", "fit_router"]
