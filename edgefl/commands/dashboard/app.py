"""The dashboard's requests, and who may make them.

The token comes in a header, which a browser adds to no request by itself, so another site's page cannot act. On
loopback anyone may read, but only under a loopback name, since another site can point a name of its own there.
"""

import secrets
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from edgefl.commands.actions import label, retire, roll_back
from edgefl.commands.dashboard.views import Views
from edgefl.platforms.web.page import is_loopback
from edgefl_broker.errors import EdgeflError

_POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:"
_HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_NO_TOKEN = "Open the whole address that `edgefl dashboard` printed. It holds the token."


def application(run: Path, token: str, *, local: bool) -> Starlette:
    views, script = Views(run), files(__package__).joinpath("page.js").read_bytes()

    def route(path: str, answer: Callable[[Request], Response], *, guarded: bool, method: str = "GET") -> Route:
        def respond(request: Request) -> Response:
            given = request.headers.get("Authorization", "").encode()
            if local and not is_loopback(request.url.hostname or ""):
                response: Response = PlainTextResponse("Open the dashboard as localhost.", 403)
            elif guarded and not secrets.compare_digest(given, f"Bearer {token}".encode()):
                response = PlainTextResponse(_NO_TOKEN, 403)
            else:
                try:
                    response = answer(request)
                except (EdgeflError, OSError) as error:
                    response = PlainTextResponse(str(error), 409)
            response.headers.update(_HEADERS)
            return response

        return Route(path, respond, methods=[method])

    def act(request: Request) -> Response:
        return PlainTextResponse(_act(run, request.path_params["action"], request.query_params.get("subject", "")))

    routes = [
        route("/", lambda _: Response(views.page(), media_type="text/html"), guarded=False),
        route("/page.js", lambda _: Response(script, media_type="text/javascript"), guarded=False),
        route("/live", lambda asked: JSONResponse(views.live(asked.query_params.get("search", ""))), guarded=not local),
        route("/charts", lambda _: JSONResponse(views.charts()), guarded=not local),
        route("/act/{action}", act, guarded=True, method="POST"),
    ]
    return Starlette(routes=routes, middleware=[Middleware(GZipMiddleware, compresslevel=3)])


def _act(run: Path, action: str, subject: str) -> str:
    match action:
        case "normal" | "fault":
            return f"The coordinator tells {label(run, subject, action)}, as soon as both are online."
        case "retire" | "reinstate":
            return retire(run, subject, undo=action == "reinstate")
        case "rollback" if subject.isdecimal():
            return (
                f"The devices get the model of round {roll_back(run, int(subject))}, and no newer until you release it."
            )
        case "release":
            roll_back(run, release=True)
            return "Newer models are handed over again."
    raise EdgeflError("There is no such action.")
