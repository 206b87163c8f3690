"""From scored records to a router. `train.fit_router` takes the steps."""
