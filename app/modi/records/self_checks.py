"""Asks a model whether its recorded answers are right, for as long as it gives usable verdicts."""

from modi.core.conversation import Conversation
from modi.providers.base import Call, ProviderError
from modi.records.batch_client import BatchClient
from modi.signals.self_check import SELF_CHECK

MAX_MISSES_IN_A_ROW = 10


class SelfChecker:
    def __init__(self, client: BatchClient) -> None:
        self.problem = "its worker gives no log-probabilities"  # why the latest check had no result
        self._client, self._num_misses_in_a_row = client, 0

    async def chance_right(self, conversation: Conversation, answer: str) -> float | None:
        if not self._client.member.gives_logprobs or self._num_misses_in_a_row >= MAX_MISSES_IN_A_ROW:
            return None
        prompt = SELF_CHECK.prompt(conversation, answer.encode(errors="replace").decode())
        try:
            transcript, _ = await self._client.complete(
                Call(prompt, SELF_CHECK.max_tokens, SELF_CHECK.options, needs_logprobs=True)
            )
        except ProviderError as error:
            self.problem = str(error)
        else:
            if (chance := SELF_CHECK.read(transcript.first_token_logprobs)) is not None:
                self._num_misses_in_a_row = 0
                return chance
            if transcript.first_token_logprobs:
                self.problem = "it began with neither Yes nor No"
        self._num_misses_in_a_row += 1
        return None
