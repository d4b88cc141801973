"""The template policy server, on a thread and a free loopback port."""

import contextlib
import runpy
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

TEMPLATE = Path(__file__).parents[2] / "examples" / "policy_server.py"


@contextlib.contextmanager
def host_policy(act=None, **methods):
    """Yields the URL. `act` fills in the template, and `methods` replace its handler's."""
    handler = runpy.run_path(str(TEMPLATE))["Handler"]
    if act:
        handler.do_POST.__globals__["compute_actions"] = act
    with ThreadingHTTPServer(("127.0.0.1", 0), type("Changed", (handler,), methods)) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
