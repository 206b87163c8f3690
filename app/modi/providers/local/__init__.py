"""Runs a chat model in this process. Importing it does not import torch."""
