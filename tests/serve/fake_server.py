"""The real application on a loopback port in this process, with a worker that evaluates nothing."""

import json
import socket
import threading
import uuid
from pathlib import Path

import uvicorn

from mjx_gauge.gauge.suite import Suite
from mjx_gauge.results.io import read_results, write_results
from mjx_gauge.results.schema import parse_results
from mjx_gauge.serve import tasks
from mjx_gauge.serve.job_results import RESULT_DIRECTORY, summarize_results
from mjx_gauge.serve.server import create_app
from mjx_gauge.serve.settings import Settings
from mjx_gauge.serve.store import Store
from mjx_gauge.serve.worker import CallError, CancelledError
from tests.processes import wait_until
from tests.serve.server_process import Server

STORED_RESULT = next((Path(__file__).parent / "schema_1/jobs").glob("0cf6b40a*/result"))


def write_fake_result(directory, score):
    """Write a copy of STORED_RESULT with the given benchmark score, and return its summary."""
    content = json.loads(json.dumps(read_results(STORED_RESULT)).replace("0.313216", str(score)))
    write_results(directory, content)
    return summarize_results(parse_results(content))


class FakeWorker:
    """Renders reports in this process. An evaluation stays at 50 % until the test gives its outcome."""

    pid = None

    def __init__(self):
        self.outcomes = {}  # a score or a CallError, by task id
        self.rendering_enabled = threading.Event()
        self.rendering_enabled.set()

    def call(self, function, *args, on_update=None, is_cancelled=None):
        if function is tasks.evaluate_job:
            job, directory, _ = args
            on_update({"stage": "running", "progress": 0.5})
            wait_until(lambda: job["task_id"] in self.outcomes or is_cancelled())
            outcome = self.outcomes.pop(job["task_id"], CancelledError())
            if isinstance(outcome, CallError | CancelledError):
                raise outcome
            return write_fake_result(directory / RESULT_DIRECTORY, outcome)
        self.rendering_enabled.wait()
        if function is tasks.make_video:
            return args[-1].write_bytes(bytes(100))
        return function(*args, lambda **update: None)

    def stop(self):
        pass


class FakeServer(Server):
    def __init__(self, directory, **settings):
        super().__init__(directory)
        suite = Suite(terrains=("flat",), frictions=(1.0,), seeds=(0,))
        self.settings = Settings(suite=suite.to_dict(), directory=directory, **settings)
        self.store, self.worker = Store(directory, self.settings.max_queue), FakeWorker()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        app = create_app(self.settings, self.store, lambda: self.worker)
        self._uvicorn = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_until(lambda: self._uvicorn.started, 60)

    def stop(self):
        self._uvicorn.should_exit = True
        self._thread.join()

    def __exit__(self, *_):
        self.worker.rendering_enabled.set()
        self.stop()
        self.store.close()

    def add_finished_job(self, score, experiment_name="", step=0):
        job = {"task_id": str(uuid.uuid4()), "experiment_name": experiment_name, "step": step, "task_name": "go2"}
        job |= {"model_path": "/runs/policy.onnx", "setup": {"suite": self.settings.suite, "engine": "mujoco"}}
        summary = write_fake_result(self.store.get_result_directory(job), score)
        self.store.add(job | {"status": "finished", "ended": 1.0, "summary": summary})
        return job["task_id"]

    def get_job_status(self, task_id):
        return self.store.get(task_id)["status"]
