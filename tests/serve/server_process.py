"""`mjx-gauge serve` as a process on a free loopback port."""

import http.client
import json
import os
import re
import subprocess
import sys
import uuid

import psutil

from mjx_gauge.policy.load import BUNDLED_POLICY
from tests.processes import has_ended, wait_until

TINY_SUITE = ("--terrains", "flat", "--frictions", "1", "--seeds", "0")
CONTRACT = str(BUNDLED_POLICY / "contract.yaml")


class Server:
    def __init__(self, directory, *flags, token=None, env=None):
        self.directory, self.flags, self.token, self.port = directory, flags, token, 0
        self.env = os.environ | {"MJX_GAUGE_TOKEN": token or ""} | (env or {})
        self.log = directory.with_suffix(".log")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)

    def start(self, *more_flags):
        flags = [*TINY_SUITE, "--out", self.directory, "--port", self.port, *self.flags, *more_flags]
        with self.log.open("w") as log:
            argv = [sys.executable, "-m", "mjx_gauge", "serve", *map(str, flags)]
            self.process = subprocess.Popen(argv, stderr=log, env=self.env)
        wait_until(lambda: "Serving on" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.url, self.port = re.search(r"Serving on (\S+:(\d+))", self.log.read_text()).groups()

    def kill(self):
        """As `kill -9` does. Its other processes have to end by themselves."""
        children = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        self.process.wait()
        wait_until(lambda: all(map(has_ended, children)), 60)

    def request(self, method, route, body=None, headers=None):
        """The status, and the reply, read as JSON if it is that."""
        default_headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self.token}"} if self.token else {}
        )
        connection = http.client.HTTPConnection("127.0.0.1", int(self.port), timeout=600)
        try:
            connection.request(
                method, route, json.dumps(body) if isinstance(body, dict) else body, default_headers | (headers or {})
            )
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        return response.status, json.loads(content) if "json" in response.getheader("Content-Type") else content

    def read_generated_token(self):
        return (self.directory / "token").read_text()

    def get(self, route):
        """Tests poll with this, so it sends the token, which spares the server its search for the client's process."""
        token = self.token or self.read_generated_token()
        status, reply = self.request("GET", route, headers={"Authorization": f"Bearer {token}"})
        assert status == 200, reply
        return reply

    def post_submission(
        self, model_path=BUNDLED_POLICY, step=0, task_name=CONTRACT, experiment_name=None, headers=None
    ):
        job = {"model_path": str(model_path), "step": step, "task_name": str(task_name)}
        return self.request(
            "POST", "/submit_eval", job | {"experiment_name": experiment_name or uuid.uuid4().hex}, headers
        )

    def submit(self, *args, **fields):
        status, reply = self.post_submission(*args, **fields)
        assert status == 200, reply
        return reply["task_id"]

    def upload(self, *parts):
        """Each part is (field, file name or None, content)."""
        body = b""
        for field, name, content in parts:
            filename = f'; filename="{name}"' if name else ""
            body += (
                f'--cut\r\nContent-Disposition: form-data; name="{field}"{filename}\r\n\r\n'.encode()
                + content
                + b"\r\n"
            )
        return self.request(
            "POST", "/jobs", body + b"--cut--\r\n", {"Content-Type": "multipart/form-data; boundary=cut"}
        )

    def wait_for_result(self, task_id):
        wait_until(lambda: self.get(f"/get_result/{task_id}")["status"] not in ("pending", "processing"))
        return self.get(f"/get_result/{task_id}")

    def wait_for_stage(self, task_id, stage):
        wait_until(lambda: (job := self.get(f"/jobs/{task_id}")).get("stage") == stage or job["ended"])
        assert self.get(f"/jobs/{task_id}")["status"] == "processing"

    def get_worker(self):
        return psutil.Process(wait_until(lambda: self.get("/server")["worker_pid"]))

    def block_queue(self):
        """Occupy the worker with a job, and stop it there, so that later jobs wait and cost nothing."""
        task_id = self.submit()
        self.get_worker().suspend()
        return task_id
