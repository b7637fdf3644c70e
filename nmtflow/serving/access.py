"""Who may use the server: with a key, whoever has it; without one, only programs on this machine."""

import hmac
import ipaddress
from typing import Any
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

KEY_HINT = "set a key with NMTFLOW_API_KEY or --api-key"


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_key(key: str | None, given: Any) -> None:
    if key and not (isinstance(given, str) and hmac.compare_digest(given.encode(), key.encode())):
        raise HTTPException(403, "Invalid API key" if given else "This server needs an api_key")


class LocalOnly:
    """Middleware for a server without a key.

    Listening on loopback is not enough, because any web site can make its visitor's browser call loopback, and a
    model gives away the text that it was trained on.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not _is_local(Headers(scope=scope)):
            message = f"This server answers only localhost. To let in other hosts and web sites, {KEY_HINT}"
            await JSONResponse({"error": message}, 403)(scope, receive, send)
        else:
            await self.app(scope, receive, send)


def _is_local(headers: Headers) -> bool:
    try:
        host = urlsplit("//" + headers.get("host", "localhost"))
        origin = urlsplit(headers.get("origin", "http://localhost"))
    except ValueError:
        return False
    # Browser extensions and desktop programs have schemes of their own. A sandboxed page sends "null", with none.
    is_installed_program = origin.scheme not in ("http", "https", "")
    return is_loopback(host.hostname) and (is_installed_program or is_loopback(origin.hostname))
