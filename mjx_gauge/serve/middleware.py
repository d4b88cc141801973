"""Validates and authenticates every request before routing."""

import base64
import contextlib
import hmac
import re

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mjx_gauge.serve.peer import is_direct_connection
from mjx_gauge.serve.settings import TOKEN_FILE, TOKEN_VARIABLE, Settings

MAX_JSON_BYTES = 1_000_000
_PROXY_HEADER = re.compile(r"forwarded|via|x-forwarded-.*|x-real-ip")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class RequestValidationMiddleware:
    """ASGI middleware for the Host header, the origin, the token or the peer's process, and the body's size.

    Args:
        app: The application.
        settings: The server's settings.
        token: That of `settings`, or else the generated one, which the owner's direct connections may omit.
    """

    def __init__(self, app: ASGIApp, settings: Settings, token: str) -> None:
        self._app, self._settings, self._token = app, settings, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Validate an HTTP request, and pass it to the application or reply with the error."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, received_bytes = Headers(scope=scope), 0
        limit = self._settings.max_upload_mb * 10**6 if scope["path"] in ("/jobs", "/trials") else MAX_JSON_BYTES
        too_large = HTTPException(413, f"The request is larger than {limit // 10**6} MB, this server's limit.")

        async def receive_with_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > limit:  # a chunked body has no Content-Length
                raise too_large
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        app = self._app
        try:
            self._validate_request(scope, headers)
            await self._authenticate(scope, headers)
            if int(headers.get("content-length", 0)) > limit:
                raise too_large
        except HTTPException as rejection:
            app = JSONResponse({"detail": rejection.detail}, rejection.status_code, rejection.headers)
        await app(scope, receive_with_limit, send_with_headers)

    def _validate_request(self, scope: Scope, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        name = re.fullmatch(r"([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?", host)
        if not name or not self._settings.accepts_host(name[1].strip("[]")):
            raise HTTPException(400, "Unexpected Host header. The server's operator adds a name with --allow-host.")
        is_same_origin = "origin" not in headers or headers["origin"].lower() in (f"http://{host}", f"https://{host}")
        is_same_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        # The linking page cannot read the response to a navigation.
        is_navigation = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        if not (is_same_origin and (is_same_site or is_navigation)):
            raise HTTPException(403, "Requests from other web pages are rejected.")

    async def _authenticate(self, scope: Scope, headers: Headers) -> None:
        if scope["path"] == "/health":  # clients poll it without a limit, and would never see the rejection
            return
        if hmac.compare_digest(_get_request_token(headers), self._token.encode()):
            return
        reason = f"This server needs its token: as a bearer token, as any user's password, or in {TOKEN_VARIABLE}."
        if not self._settings.token:
            # A job names files that the server reads with its owner's rights.
            may_be_direct = scope.get("client") and not any(map(_PROXY_HEADER.fullmatch, headers))
            if may_be_direct and await run_in_threadpool(is_direct_connection, scope["client"], scope["server"]):
                return
            reason += (
                " The request is from another user, or may have come through a tunnel or a proxy. The token is in the "
                f"file `{TOKEN_FILE}` of the server's --out directory."
            )
        raise HTTPException(401, reason, {"WWW-Authenticate": 'Basic realm="mjx-gauge"'})


def _get_request_token(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode() if scheme.lower() == "bearer" else b""
