"""The hook for rsl_rl. A trainer on Python 3.10 imports this module, so it needs only the standard library."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.hooks.loggers import DEFAULT_PREFIX, WandbLogger

MAX_QUEUED_CHECKPOINTS = 4


class RslRlHook:
    """Evaluates each checkpoint that an rsl_rl runner saves, in another process, and logs to the runner's writer.

    Training never waits for an evaluation, and a failed one is reported on standard error. After its last iteration,
    `runner.learn` waits for the remaining ones.

    Args:
        runner: An `OnPolicyRunner` or a subclass, before its `learn` is called.
        contract: A built-in name or the path of a contract or deploy config. By default the one beside the checkpoint.
        suite: A Suite, or a mapping of arguments for `Suite.quick`. By default the quick suite.
        python: The interpreter that has mjx-gauge's dependencies. By default this one.
        engine, threads: As for `evaluate`.
        prefix: Of each logged name.
        timeout: The longest that `learn` waits after its last iteration [s].

    Attributes:
        results: `Result.to_floats()` by iteration.
    """

    def __init__(
        self,
        runner: Any,
        contract: str | os.PathLike[str] | None = None,
        *,
        suite: Any = None,
        python: str | os.PathLike[str] | None = None,
        engine: str = "mjx",
        threads: int | None = None,
        prefix: str = DEFAULT_PREFIX,
        timeout: float = 600.0,
    ) -> None:
        if not all(callable(getattr(runner, name, None)) for name in ("learn", "save")):
            raise InputError(f"runner must be an rsl_rl runner, with `learn` and `save`; got {type(runner).__name__}.")
        if not isinstance(contract, (str, os.PathLike, type(None))):
            raise InputError(f"contract must be a built-in name or a path; got {type(contract).__name__}.")
        if python and not shutil.which(os.fspath(python)):
            raise InputError(f"python must be the path of a Python interpreter; {python} is not executable.")
        is_quick = suite is None or isinstance(suite, Mapping)
        self._options = {
            "contract": contract and os.fspath(contract),
            "quick_suite" if is_quick else "suite": dict(suite or {}) if is_quick else suite.to_dict(),
            "engine": engine,
            "threads": threads,
        }
        self._runner, self._prefix, self._timeout, self._worker = runner, prefix, timeout, _WorkerProcess(python)
        self._logger = getattr(runner, "logger", runner)  # before rsl_rl 3.2, the runner owns the writer
        self._executor = concurrent.futures.ThreadPoolExecutor(1, "mjx-gauge")
        self._futures: dict[concurrent.futures.Future, Path] = {}
        self._save_counts: collections.Counter[Path] = collections.Counter()
        self._wandb_logger: WandbLogger | None = None
        self._is_training = False
        self.results: dict[int, dict[str, float]] = {}
        _wrap_method(runner, "save", self._save)
        _wrap_method(runner, "learn", self._learn)
        if hasattr(self._logger, "stop_logging_writer"):  # `learn` calls it, and it finishes a W&B run
            _wrap_method(self._logger, "stop_logging_writer", self._stop_logging_writer)

    def _save(self, save: Callable, path: Any, *args: Any, **kwargs: Any) -> Any:
        checkpoint = Path(path).absolute()
        self._save_counts[checkpoint] += 1  # first, since the worker may be reading the file that `save` truncates
        value = save(path, *args, **kwargs)
        # In rsl_rl 1, `current_learning_iteration` is updated only when training ends.
        match = re.fullmatch(r"model_(\d+)", checkpoint.stem)
        iteration = int(match[1]) if match else int(self._runner.current_learning_iteration or 0)
        self._futures = {future: path for future, path in self._futures.items() if not future.done()}
        for future in [future for future in self._futures if not future.running()][: 1 - MAX_QUEUED_CHECKPOINTS]:
            if future.cancel():
                _print_message(f"skipped {self._futures[future].name}, since evaluation is behind training.")
        future = self._executor.submit(self._evaluate_checkpoint, checkpoint, iteration, self._save_counts[checkpoint])
        self._futures[future] = checkpoint
        return value

    def _learn(self, learn: Callable, *args: Any, **kwargs: Any) -> Any:
        self._wandb_logger = None  # each call may start a new run
        self._is_training = True
        try:
            value = learn(*args, **kwargs)
            self._wait_for_evaluations()
            return value
        finally:
            self._cancel_evaluations()

    def _stop_logging_writer(self, stop: Callable, *args: Any, **kwargs: Any) -> Any:
        self._wait_for_evaluations()
        return stop(*args, **kwargs)

    def _wait_for_evaluations(self) -> None:
        self._is_training = False
        pending = [future for future in self._futures if not future.done()]
        if unfinished := concurrent.futures.wait(pending, self._timeout).not_done:
            _print_message(f"{len(unfinished)} evaluations did not finish within timeout={self._timeout:g} s.")
            self._cancel_evaluations()

    def _cancel_evaluations(self) -> None:
        self._is_training = False
        running = [future for future in self._futures if not future.cancel()]
        self._futures.clear()
        self._save_counts.update(list(self._save_counts))  # marks every running evaluation as stale
        self._worker.kill()
        while concurrent.futures.wait(running, 0.1).not_done:  # it was about to start the process
            self._worker.kill()

    def _evaluate_checkpoint(self, checkpoint: Path, iteration: int, save_count: int) -> None:
        if self._save_counts[checkpoint] != save_count:  # rsl_rl can save its last iteration twice
            return
        try:
            request = {"checkpoint": str(checkpoint), "iteration": iteration, "agent_config": self._get_agent_config()}
            floats = self._worker.send_request({**self._options, **request})
            if self._save_counts[checkpoint] == save_count:
                self.results[iteration] = floats
                self._log_floats(iteration, floats)
        except Exception as error:  # nothing reads the future, and training must continue
            if self._save_counts[checkpoint] == save_count:
                _print_message(f"no result for {checkpoint.name}: {error}")

    def _get_agent_config(self) -> dict[str, Any]:
        config = {"policy": getattr(self._runner, "policy_cfg", None), **self._runner.cfg}
        return {name: config[name] for name in ("student", "actor", "policy") if config.get(name)}

    def _log_floats(self, iteration: int, floats: dict[str, float]) -> None:
        suffix = "; contract suspect, or not walking yet" if floats["contract_suspect"] else ""
        _print_message(f"iteration {iteration}: benchmark {floats['benchmark']:.3f}{suffix}")
        writer: Any = getattr(self._logger, "writer", None)
        if wandb_classes := [base for base in type(writer).__mro__ if base.__name__.startswith("Wandb")]:
            self._log_to_wandb(iteration, floats)  # the writer would drop an earlier step
            writer = super(wandb_classes[-1], writer)  # its TensorBoard half
        if hasattr(writer, "add_scalar"):
            for name, value in floats.items():
                writer.add_scalar(self._prefix + name, value, iteration)
            getattr(writer, "flush", lambda: None)()

    def _log_to_wandb(self, iteration: int, floats: dict[str, float]) -> None:
        logger = self._wandb_logger = self._wandb_logger or WandbLogger(prefix=self._prefix)
        # A second result in one iteration would advance the run's step, and W&B would drop the trainer's values.
        while self._is_training and logger.has_uncommitted_result():
            time.sleep(0.1)
        logger.log_floats(iteration, floats)


class _WorkerProcess:
    """Runs `rsl_rl_worker`. It starts on demand, and again after a crash."""

    def __init__(self, python: str | os.PathLike[str] | None) -> None:
        # -E, since Isaac Sim sets PYTHONPATH for its own interpreter.
        interpreter = [os.fspath(python), "-E"] if python else [sys.executable]
        self._command = [*interpreter, "-m", "mjx_gauge.hooks.rsl_rl_worker"]
        self._process: Any = None

    def send_request(self, request: dict[str, Any]) -> dict[str, float]:
        """Return the floats of the reply to `request`, or raise RuntimeError with the reply's error."""
        if self._process is None or self._process.poll() is not None:
            environment = {**os.environ, "JAX_PLATFORMS": "cpu"}  # the GPU's memory is the trainer's
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = subprocess.Popen(self._command, env=environment, bufsize=0, **pipes)
        process = self._process
        with contextlib.suppress(OSError):  # the read below finds that the process has exited
            process.stdin.write(json.dumps(request, default=_serialize_value).encode() + b"\n")
        if not (line := process.stdout.readline()):
            raise RuntimeError(f"{' '.join(self._command)} exited with status {process.wait()}.")
        reply = json.loads(line)
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["floats"]

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


def _serialize_value(value: Any) -> Any:
    """Convert an array, a range, a class or a path for JSON."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, range) else getattr(value, "__name__", str(value))


def _wrap_method(instance: Any, name: str, wrapper: Callable) -> None:
    """Make `instance.name(...)` call `wrapper(method, ...)`, with the original method."""
    setattr(instance, name, functools.partial(wrapper, getattr(instance, name)))


def _print_message(text: str) -> None:
    print(f"mjx-gauge: {text}", file=sys.stderr, flush=True)
