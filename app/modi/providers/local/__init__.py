"""Runs a chat model in this process. Importing it does not import torch."""

from modi.providers.local.provider import LocalProvider

__all__ = ["LocalProvider"]
