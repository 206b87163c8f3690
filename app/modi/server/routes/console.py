"""Serves the console: static files that hold no data, so they need no key."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.staticfiles import StaticFiles

# With no trusted types allowed, the browser refuses to turn any string into markup.
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": CONTENT_SECURITY_POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",  # so that an upgrade never mixes old modules with new ones
}

router = APIRouter(include_in_schema=False)
_files = StaticFiles(directory=Path(__file__).parents[2] / "console")


@router.api_route("/", methods=["GET", "HEAD"])
@router.api_route("/console/{path:path}", methods=["GET", "HEAD"])
async def asset(request: Request) -> Response:
    response = await _files.get_response(request.path_params.get("path", "index.html"), request.scope)
    response.headers.update(_HEADERS)
    return response
