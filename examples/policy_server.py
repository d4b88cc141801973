"""A policy server to copy and fill in, for: mjx-gauge stress --policy http://127.0.0.1:8000 --contract go2"""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np


def compute_actions(observations: np.ndarray, states: list[dict]) -> np.ndarray:
    """Your policy: (n, width) observations to (n, 12) actions. `states[k]` persists over row k's episode."""
    return np.zeros((len(observations), 12))  # stands still


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True  # keep-alive, without send delays

    def do_GET(self) -> None:
        self.send_json({"status": "ok", "arrays": "json-numpy"})  # without "arrays", observations come as lists

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/reset":
            EPISODE_STATES.update({episode: {} for episode in request["episode_ids"]})
            for episode in list(EPISODE_STATES)[:-100_000]:  # the oldest, which have ended
                del EPISODE_STATES[episode]
            return self.send_json({"status": "ok"})
        packed = request["observations"]
        rows = np.frombuffer(base64.b64decode(packed["__numpy__"]), packed["dtype"]).reshape(packed["shape"])
        self.send_json(
            np.asarray(
                compute_actions(rows.copy(), [EPISODE_STATES[episode] for episode in request["episode_ids"]])
            ).tolist()
        )

    def send_json(self, content: object) -> None:
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body := json.dumps(content).encode())))
        self.end_headers()
        self.wfile.write(body)


EPISODE_STATES: dict[str, dict] = {}
if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Handler).serve_forever()
