"""HTTP: who may ask, and how an answer or an error is sent."""

import json
import secrets
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import ValidationError, validate_call
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pytest_oloproof.errors import OloproofError
from pytest_oloproof.model.values import compact
from pytest_oloproof.report.html.pages import Pages
from pytest_oloproof.store.project import Project
from pytest_oloproof.ui.views import ACTIONS, PAGES, Site

_MOST_BYTES = 16_000_000


def application(folder: Path, port: int, token: str) -> Starlette:
    """The token leads every path. A cookie would also be sent to other ports of this machine."""
    templates = Pages(Path(__file__).with_name("templates"))
    hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}
    pages, actions = (
        {name: validate_call(config={"arbitrary_types_allowed": True})(view) for name, view in each}
        for each in (PAGES.items(), ACTIONS.items())
    )
    headers = {
        "Content-Security-Policy": f"{templates.security_policy}; frame-ancestors 'none'",
        "Cache-Control": "no-store",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }

    def reply(text: str, kind: str, status: int = 200) -> Response:
        return Response(text.encode(errors="backslashreplace"), status, headers, kind)

    def call(view: Callable[..., Any], asked: Mapping[str, Any]) -> Any:
        with closing(Project(folder)) as project:  # the store may be replaced while this serves
            return view(Site(project, templates), **asked)

    async def answer(request: Request) -> Response:
        given, _, name = request.path_params["path"].partition("/")
        host, acting = request.headers.get("host"), request.method == "POST"
        if host not in hosts or request.headers.get("origin") not in (None, f"http://{host}"):
            return reply("This server answers only its own pages.", "text/plain", 403)
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            return reply("Open the address that `pytest-oloproof ui` printed.", "text/plain", 403)
        if request.path_params["path"] == token:  # links are relative to the final slash
            return Response(None, 307, headers | {"Location": f"/{token}/"})
        if (view := (actions if acting else pages).get(name)) is None:
            return reply("There is no such page.", "text/plain", 404)
        try:
            asked = await _sent(request) if acting else request.query_params
            result = await run_in_threadpool(call, view, asked)
        except (OloproofError, ValidationError) as error:
            if acting:
                return reply(compact({"error": str(error)}), "application/json", 400)
            return reply(templates.render("error.html", problem=str(error)), "text/html", 400)
        return reply(compact(result), "application/json") if acting else reply(result, "text/html")

    return Starlette(routes=[Route("/{path:path}", answer, methods=["GET", "POST"])])


async def _sent(request: Request) -> dict[str, Any]:
    if int(request.headers.get("content-length", _MOST_BYTES)) >= _MOST_BYTES:
        raise OloproofError(f"A request must state its length, of under {_MOST_BYTES:,} bytes.")
    try:
        return {**json.loads(await request.body())}
    except (ValueError, TypeError, RecursionError):
        raise OloproofError("A request must be a JSON object.") from None
