"""The wire formats, one a file. Each writes a call's body and reads its stream; none does any I/O of its own.

They use the one aiohttp transport and no provider's SDK: the cap needs the usage of a stream that is broken
off, and to know whether a failed call reached the model.
"""

from modi.providers.dialects import ProtocolName
from modi.providers.protocols.anthropic import Anthropic
from modi.providers.protocols.base import Protocol
from modi.providers.protocols.chat import Chat
from modi.providers.protocols.gemini import Gemini
from modi.providers.protocols.responses import Responses

PROTOCOLS: dict[ProtocolName, Protocol] = {
    "chat": Chat(),
    "responses": Responses(),
    "anthropic": Anthropic(),
    "gemini": Gemini(),
}
