"""What every other part speaks of: conversations, answers and costs. No I/O, no web and no tensors."""
