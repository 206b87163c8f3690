"""How a long job tells its user what is going on."""

from collections.abc import Callable


class Reporter:
    """Takes a job's progress and notes, and shows nothing. The command line has a subclass that does."""

    def task(self, label: str, total: int) -> Callable[[int], None]:
        """Begin a step; the function returned counts work done toward `total`."""
        return lambda amount: None

    def note(self, message: str) -> None:
        pass
