"""How a caller follows a request while it runs."""

from collections.abc import Sequence
from typing import Any

from modi.engine.state import RequestState
from modi.reply import Bill, Candidate, Stage


class Listener:
    """Every method is called on the event loop and must return at once."""

    def on_start(self, state: RequestState) -> None:
        """The request has passed every check, and will have a bill."""

    def on_stage(self, stage: Stage) -> None:
        """Calls are about to start."""

    def on_text(self, piece: str) -> None:
        """A piece of the final answer; only for a streamed request, when its last call is a lone one."""

    def on_tool_call(self, index: int, call_id: str, name: str, piece: str) -> None:
        """A piece of the arguments of that answer's tool call number `index`, counted from 0.

        The id and the name come with every piece and never change. The first piece may be empty, and a call's
        pieces join to its arguments in the reply. A later call may begin before an earlier one has ended.
        """

    def on_reasoning(self, piece: str) -> None:
        """A piece of the thinking behind that answer; all of it comes before the text."""

    def on_logprobs(self, tokens: Sequence[dict[str, Any]]) -> None:
        """Those of the piece that comes next, where the request asked for them."""

    def on_candidate(self, candidate: Candidate) -> None:
        """A call has ended."""

    def on_bill(self, bill: Bill) -> None:
        """Once for every request that was not refused, however it ended; a Reply if it was answered."""
