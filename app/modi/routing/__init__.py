"""Decides which models to ask: the predictor, the answer scorer, the policies, and their training."""
