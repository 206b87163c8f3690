"""The provider: loads a model, and feeds its batch from the event loop."""

import asyncio
import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from modi.config import ModelConfig
from modi.core.answer import Usage
from modi.core.chat_format import Message, chat_fields, chat_messages
from modi.core.conversation import Conversation
from modi.errors import ConfigError
from modi.providers.base import Call, Provider, ProviderError
from modi.providers.protocols.base import instructions_first
from modi.providers.transcript import Transcript
from modi.runtime import threads
from modi.runtime.checkpoints import download_weights, is_downloaded, loading

if TYPE_CHECKING:
    from modi.providers.local.generation import Generation
    from modi.providers.local.model import ChatModel

logger = logging.getLogger(__name__)


class LocalProvider(Provider):
    """A model in this process. Without `load_in_background`, it is prepared only when it is asked."""

    def __init__(self, config: ModelConfig, *, load_in_background: bool) -> None:
        self._config, self._is_service = config, load_in_background
        self.health, self.ready, self._problem = "loading", False, "the model is still loading"
        self._model: ChatModel | None = None
        self._preparation: Iterator[bool] = iter(())
        self._calls: dict[Generation, tuple[Transcript, asyncio.Future[None]]] = {}
        self._task: asyncio.Task[None] | None = None  # loads the model, and later steps its batch

    async def start(self) -> None:
        if self._config.background and self._is_service:
            self._task = asyncio.create_task(self._load_or_log())
        else:
            await self._load()

    async def close(self) -> None:
        self.health, self.ready, self._problem = "failing", False, "the model has been shut down"
        self._model = None
        self._fail(self._calls, self._problem)
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def count_tokens(self, conversation: Conversation, options: Mapping[str, Any]) -> int | None:
        if self._model is None:
            return None
        messages, options = _messages(conversation), {**self._config.extra_body, **options}
        try:
            return len(await asyncio.to_thread(self._model.encoder.encode, messages, options))
        except ProviderError:
            return None

    async def complete(self, call: Call, transcript: Transcript) -> None:
        if (model := self._model) is None:
            raise ProviderError(self._problem)
        messages = _messages(call.conversation)
        options = {**self._config.extra_body, **call.options, **chat_fields(call.conversation)}
        generation = await asyncio.to_thread(model.begin, messages, call.max_tokens, options)
        finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._calls[generation] = transcript, finished
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._generate(model))
        try:
            await finished
        finally:
            del self._calls[generation]

    async def _load(self) -> None:
        model_id = self._config.model_id
        if not is_downloaded(model_id):
            logger.warning("Downloading %s. This happens once.", model_id)
            await _download(model_id)
        model = await threads.load(_load_model, model_id)
        self._preparation = model.preparation(self._config.extra_body)
        if self._is_service:
            try:
                await self._prepare()
            except Exception as error:
                raise ConfigError(f"{model_id!r} loads, but does not run: {error}") from error
        self._model, self.context, self.health, self.ready = model, model.context, "healthy", True

    async def _load_or_log(self) -> None:
        try:
            await self._load()
            logger.info("%s has loaded and joins the pool.", self._config.name)
        except ConfigError as error:
            self.health, self._problem = "failing", error.message
            logger.error("%s stays out of the pool until a restart: %s", self._config.name, error.message)

    async def _prepare(self) -> None:
        while await threads.step(next, self._preparation, False):
            pass

    async def _generate(self, model: "ChatModel") -> None:
        from modi.providers.local.batch import Batch

        batch = Batch(model)
        while wanted := self._unfinished(self._calls):
            admitted = batch.admit(wanted)
            try:
                await self._prepare()
                for generation in self._unfinished(admitted):
                    self._calls[generation][0].sent = True
                await threads.step(batch.step, admitted)
                for generation in self._unfinished(admitted):
                    _publish(generation, *self._calls[generation])
            except Exception as error:  # out of memory, most often
                logger.exception("%s failed to generate.", self._config.name)
                self._fail(admitted, f"generation failed: {error}")
                batch = Batch(model)

    def _unfinished(self, generations: Iterable["Generation"]) -> list["Generation"]:
        return [each for each in generations if each in self._calls and not self._calls[each][1].done()]

    def _fail(self, generations: Iterable["Generation"], message: str) -> None:
        for generation in self._unfinished(generations):
            self._calls[generation][1].set_exception(ProviderError(message))


def _publish(generation: "Generation", transcript: Transcript, finished: asyncio.Future[None]) -> None:
    transcript.began, transcript.first_token_logprobs = True, generation.first_token_logprobs
    text, logprobs = generation.take_text()
    if text:
        transcript.add_text(text, logprobs)
    transcript.set_usage(Usage(generation.num_prompt_tokens, generation.num_new_tokens))
    if generation.finish_reason:
        transcript.finish_reason, transcript.usage_is_final = generation.finish_reason, True
        transcript.stop_sequence = generation.stop_filter.stopped_by
        finished.set_result(None)


def _messages(conversation: Conversation) -> list[Message]:
    return chat_messages(Conversation(tuple(instructions_first(conversation.turns))))


def _load_model(model_id: str) -> "ChatModel":
    with loading(model_id):
        from modi.providers.local.model import ChatModel

        return ChatModel(model_id)


async def _download(model_id: str) -> None:
    """Download on a daemon thread: a thread of asyncio's or anyio's would hold up the process's exit."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            download_weights(model_id)
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, name="modi-download", daemon=True).start()
    await asyncio.wrap_future(done)
