"""The evaluation server's client, with the methods of RoboGauge's. It needs only the standard library."""

import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

__all__ = ["RoboGaugeClient"]

_CONNECTION_ERRORS = (OSError, http.client.HTTPException)


class RoboGaugeClient:
    """Submits checkpoints and collects their results. A job's errors are printed, not raised.

    Args:
        base_url: The server's URL.
        request_timeout: [s]
        token: By default the password in `base_url`, or MJX_GAUGE_TOKEN.

    Attributes:
        processing_ids: The ids of the jobs that were open at the last poll.
        response_data: From task id to the server's reply, for finished jobs. The caller removes what it has used.
        errors: From task id to the cause, for jobs that failed or were cancelled.
    """

    def __init__(
        self, base_url: str = "http://127.0.0.1:9973", request_timeout: float = 5.0, *, token: str | None = None
    ) -> None:
        url = urllib.parse.urlsplit(base_url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("base_url should look like http://127.0.0.1:9973.")
        self.base_url = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl().rstrip("/")
        self.request_timeout = request_timeout
        self.processing_ids: list[str] = []
        self.task_id2info: dict[str, str] = {}
        self.response_data: dict[str, dict[str, Any]] = {}
        self.errors: dict[str, str] = {}
        self._token = token or urllib.parse.unquote(url.password or "") or os.environ.get("MJX_GAUGE_TOKEN", "").strip()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # a proxy has its own loopback

    def is_server_available(self) -> bool:
        """Return whether the server answers `/health`."""
        try:
            status, reply = self._request("/health")
        except _CONNECTION_ERRORS:
            return False
        return status == 200 and reply.get("status") == "ok"

    def wait_until_available(self, retry_interval: float = 2) -> None:
        """Block until the server answers, polling every `retry_interval` seconds."""
        if not self.is_server_available():
            _print_message(f"Waiting for the server at {self.base_url}.")
            while not self.is_server_available():
                time.sleep(retry_interval)

    def submit_task(
        self,
        model_path: str | os.PathLike[str],
        step: int,
        task_name: str | os.PathLike[str],
        experiment_name: str,
        wait_for_server: bool = True,
        retry_interval: float = 2,
    ) -> str | None:
        """Queue a checkpoint, which may be overwritten once this returns.

        Args:
            model_path: The policy's path on the server's machine, or a policy server's URL.
            step: The training step.
            task_name: A contract's name or path; empty for the one beside the policy.
            experiment_name: Selects the curve on the dashboard.
            wait_for_server: Whether to retry until the server responds.
            retry_interval: [s]

        Returns:
            The task id, or None if the job was rejected or not delivered.
        """
        # The server has a working directory of its own.
        path = os.path.abspath(model_path) if os.path.exists(model_path) else os.fspath(model_path)
        task_name = os.fspath(task_name)
        if "." in task_name and os.path.isfile(task_name):  # no built-in contract's name has a dot
            task_name = os.path.abspath(task_name)
        job = {"model_path": path, "step": int(step), "task_name": task_name, "experiment_name": experiment_name}
        while True:
            if wait_for_server:
                self.wait_until_available(retry_interval)
            try:
                status, reply = self._request("/submit_eval", job)
                break
            except _CONNECTION_ERRORS as error:
                _print_message(f"No answer from {self.base_url}: {error}.")
                if not wait_for_server:
                    return None
                time.sleep(retry_interval)
        if status != 200 or "task_id" not in reply:
            _print_message(f"Step {step} was rejected with status {status}: {reply.get('detail')}")
            return None
        task_id = reply["task_id"]
        self.processing_ids.append(task_id)
        self.task_id2info[task_id] = f"{task_name}_step{step}_{experiment_name}_{task_id}"
        return task_id

    def monitor_tasks(self, wait_for_server: bool = True, retry_interval: float = 2) -> None:
        """Poll each open job once.

        Args:
            wait_for_server: Whether to wait for a server that is down. Otherwise ConnectionError is raised.
            retry_interval: [s]
        """
        for task_id in list(self.processing_ids):
            try:
                status, reply = self._request(f"/get_result/{urllib.parse.quote(task_id, safe='')}")
            except _CONNECTION_ERRORS as error:
                if not wait_for_server:
                    raise ConnectionError(f"No answer from {self.base_url}: {error}") from error
                self.wait_until_available(retry_interval)
                continue
            if status != 200 or "status" not in reply:
                _print_message(f"Cannot read {task_id}; status {status}: {reply.get('detail')}")
            elif reply["status"] == "finished":
                self.processing_ids.remove(task_id)
                self.response_data[task_id] = reply
                if reply.get("contract_suspect"):
                    causes = " ".join(fault["message"] for fault in reply.get("contract_faults", ()))
                    _print_message(f"{self.task_id2info.get(task_id, task_id)}: contract suspect. {causes}")
            elif reply["status"] in ("error", "not_found"):
                self.processing_ids.remove(task_id)
                self.errors[task_id] = reply.get("error", "The server does not know this task.")
                _print_message(f"{self.task_id2info.get(task_id, task_id)} failed: {self.errors[task_id]}")

    def list_tasks(self, experiment_name: str | None = None, limit: int = 200) -> list[dict[str, Any]]:
        """List the jobs of all clients.

        Args:
            experiment_name: If given, only its jobs are listed.
            limit: The maximum number of jobs.

        Returns:
            The open jobs in queue order, then the most recent.
        """
        query = {"limit": limit} | ({} if experiment_name is None else {"experiment_name": experiment_name})
        status, reply = self._request(f"/jobs?{urllib.parse.urlencode(query)}")
        if status != 200:
            raise OSError(f"{self.base_url} answered with status {status}: {reply.get('detail')}")
        return reply["jobs"]

    def cancel_task(self, task_id: str) -> bool:
        """Cancel a job.

        Args:
            task_id: From `submit_task`.

        Returns:
            Whether the job existed and was open.
        """
        return self._request(f"/jobs/{urllib.parse.quote(task_id, safe='')}/cancel", {})[0] == 200

    def _request(self, route: str, content: Any = None) -> tuple[int, dict[str, Any]]:
        body = None if content is None else json.dumps(content).encode()
        request = urllib.request.Request(self.base_url + route, body, {"Content-Type": "application/json"})
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            response = self._opener.open(request, timeout=self.request_timeout)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read()
        try:
            return response.status, {**json.loads(text)}
        except (ValueError, TypeError):
            return response.status, {"detail": text[:200]}


def _print_message(text: str) -> None:
    print(f"[mjx-gauge] {text}", file=sys.stderr, flush=True)
