"""The wire formats, one a file. Each writes a call's body and reads its stream.

They use no provider's SDK: the cap needs a broken stream's usage, and to know whether a failed call was sent.
"""

from modi.providers.protocols.anthropic import Anthropic
from modi.providers.protocols.base import Protocol
from modi.providers.protocols.chat import Chat
from modi.providers.protocols.gemini import Gemini
from modi.providers.protocols.responses import Responses

PROTOCOLS: dict[str, type[Protocol]]
PROTOCOLS = {"chat": Chat, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}
