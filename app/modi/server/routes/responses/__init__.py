"""OpenAI's Responses API, without stored state."""

from modi.server.routes.responses.route import router

__all__ = ["router"]
