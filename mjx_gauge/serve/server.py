"""Builds and runs the server."""

import contextlib
import functools
import logging
import os
import re
import secrets
import socket
import sqlite3
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import pydantic
import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from mjx_gauge.errors import InputError
from mjx_gauge.hardware.monitor import StateMonitor
from mjx_gauge.serve import robogauge_routes, routes, trial_routes
from mjx_gauge.serve.artifacts import ArtifactRenderer
from mjx_gauge.serve.cpu_lock import CpuLock
from mjx_gauge.serve.middleware import RequestValidationMiddleware
from mjx_gauge.serve.settings import TOKEN_FILE, RequestError, Settings
from mjx_gauge.serve.store import Store
from mjx_gauge.serve.supervisor import JobSupervisor
from mjx_gauge.serve.trial_queue import TrialQueue
from mjx_gauge.serve.worker import Worker

_log = logging.getLogger(__package__)


def run_server(settings: Settings) -> None:
    """Run until interrupted.

    Args:
        settings: The server's.
    """
    with _create_listener(settings) as listener:
        store = Store(settings.directory, settings.max_queue)
        app = create_app(settings, store, functools.partial(Worker, settings.stall_timeout))
        _log.addHandler(logging.StreamHandler())
        _log.setLevel(logging.INFO)
        _log.info(_format_startup_message(settings, store, listener))
        config = uvicorn.Config(app, log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=5)
        with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises it again once it has shut down
            uvicorn.Server(config).run([listener])


def _create_listener(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets that it made
    return listener


def _format_startup_message(settings: Settings, store: Store, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    protocol, counts = settings.suite["protocol"], store.count_by_status()
    unfinished = counts["pending"] + counts["processing"]
    advice = " To continue a curve begun with RoboGauge, use --protocol robogauge." if protocol == "standard" else ""
    robot = settings.trial_setup and f"Trials run on the Go2 on {settings.trial_setup.network}: see /robot.html.\n"
    token = (
        "" if settings.token else f"Through a tunnel or a proxy, log in with the token in {store.root / TOKEN_FILE}.\n"
    )
    return (
        f"Protocol {protocol}, engine {settings.engine}.{advice}\n"
        f"Jobs are kept in {store.root}: {unfinished} to do, {counts['finished']} finished.\n"
        f"{robot or ''}{token}Serving on http://{f'[{host}]' if ':' in host else host}:{port}"
    )


def _load_generated_token(path: Path) -> str:
    """Return the token in `path`. Create the file if it is missing or damaged, or if other users could know it."""
    with contextlib.suppress(OSError, UnicodeDecodeError):
        status, token = path.stat(), path.read_text("ascii")
        is_private = os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)
        if is_private and re.fullmatch(r"[\w-]{43}", token):
            return token
    path.unlink(missing_ok=True)
    with open(path, "x", opener=functools.partial(os.open, mode=0o600)) as file:
        file.write(token := secrets.token_urlsafe(32))  # 43 characters
    return token


def create_app(settings: Settings, store: Store, create_worker: Callable[[], Worker]) -> FastAPI:
    """Create the ASGI application.

    Args:
        settings: The server's.
        store: Its jobs, which are evaluated while the application runs.
        create_worker: Creates a worker process.

    Returns:
        The application.
    """
    cpu_lock, token = CpuLock(), settings.token or _load_generated_token(store.root / TOKEN_FILE)
    supervisor = JobSupervisor(settings, store, create_worker(), cpu_lock)
    trial_queue = settings.trial_setup and TrialQueue(settings, settings.trial_setup, create_worker(), cpu_lock)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        supervisor.start()
        if trial_queue:
            trial_queue.start()
        yield
        if trial_queue:
            await run_in_threadpool(trial_queue.close)
            app.state.state_monitor.close()
        await run_in_threadpool(supervisor.close)

    # FastAPI's own pages would load scripts from the internet.
    app = FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers=dict.fromkeys(_HANDLED_ERRORS, _handle_error))
    app.state.supervisor, app.state.renderer = supervisor, ArtifactRenderer(create_worker, store, cpu_lock)
    app.add_middleware(RequestValidationMiddleware, settings=settings, token=token)
    app.include_router(robogauge_routes.router)
    app.include_router(routes.router)
    if trial_queue:
        app.state.trial_queue, app.state.state_monitor = trial_queue, StateMonitor(trial_queue.setup.network)
        app.include_router(trial_routes.router)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "dashboard", html=True))
    return app


_HANDLED_ERRORS = (RequestError, RequestValidationError, pydantic.ValidationError, InputError, OSError, sqlite3.Error)


async def _handle_error(request: Request, error: Any) -> JSONResponse:
    """Convert an error to the response `{"detail": message}`, with `"fields": {name: message}` if fields caused it."""
    fields = {}
    if isinstance(error, RequestValidationError | pydantic.ValidationError):
        fields = {entry["loc"][-1]: f"{entry['msg']}." for entry in error.errors()}
        status, detail = 422, " ".join(f"{name}: {message}" for name, message in fields.items())
    elif isinstance(error, RequestError):
        status, detail = error.status, str(error)
        fields = {error.field: detail} if error.field else {}
    else:
        status, detail = 500, f"The server could not read or store something: {error}"
        _log.error("%r", detail)
    return JSONResponse({"detail": detail} | ({"fields": fields} if fields else {}), status)
