"""Rewordings of a template by a pool model. One counts only if it has exactly the same placeholders."""

import re

from modi.config import PoolConfig
from modi.core.conversation import Conversation
from modi.data.client import AskSettings, BatchClient, open_clients
from modi.errors import NoAnswerError
from modi.providers.base import ProviderError
from modi.studies.run import models_named
from modi.studies.variants import FIELD

TRIES_PER_PARAPHRASE = 4

_REQUEST = """\
Reword the prompt template between the tags. It must ask for exactly the same thing, and for the same form \
of answer. Keep each of these placeholders as it is: {placeholders}. Do not answer the prompt or fill it \
in. Reply with the new template alone, between the same tags.

<template>
{template}
</template>"""


async def paraphrase(template: str, count: int, pool: PoolConfig, model: str | None, seed: int) -> list[str]:
    """From 1 to `count` rewordings of the template."""
    [model] = models_named(pool, [model] if model else [])
    placeholders = sorted(re.findall(FIELD, template))
    request = Conversation.of_prompt(_REQUEST.format(placeholders=", ".join(placeholders), template=template))
    found: dict[str, str] = {_words(template): template}
    cause = "each changed the placeholders, was cut off, or had the same words"
    async with open_clients(pool, [model], AskSettings()) as [opened]:
        for attempt in range(TRIES_PER_PARAPHRASE * count):
            options = {"temperature": 1.0, "seed": (1000 * seed + attempt) % 2**31}
            client = BatchClient(opened.member, AskSettings(max_tokens=200 + len(template), options=options))
            try:
                answer = await client.ask(request)
            except ProviderError as error:
                cause = str(error)
                break
            text = _template_in(answer.text)
            if answer.is_whole and sorted(re.findall(FIELD, text)) == placeholders:
                found.setdefault(_words(text), text)
            if len(found) > count:
                break
    if len(found) == 1:
        raise NoAnswerError(f"{model} gave no usable paraphrase: {cause}")
    return list(found.values())[1:]


def _template_in(reply: str) -> str:
    match = re.search(r"<template>(.*?)(?:</template>|$)|```\w*\n(.*?)```", reply, re.S)
    if match is None:
        return reply.strip()
    return (match[1] or match[2] or "").strip()


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
