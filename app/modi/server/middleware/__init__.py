"""What a request passes through, one job a file. `gateway.py` has the order; `modi-fuser` has its own."""
