"""The best answer a pool of open language models can give within a hard budget."""

__version__ = "0.2.0"
