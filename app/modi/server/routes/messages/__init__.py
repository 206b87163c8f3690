"""Anthropic's Messages API."""

from modi.server.routes.messages.route import router

__all__ = ["router"]
