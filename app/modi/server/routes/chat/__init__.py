"""OpenAI's chat API. Its request is also the one that the other clients' APIs are translated into."""

from modi.server.routes.chat.route import router

__all__ = ["router"]
