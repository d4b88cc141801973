import ast
import json
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import mjx_gauge
from mjx_gauge import InputError
from mjx_gauge.hooks import RslRlHook
from mjx_gauge.results.series import Series
from tests.processes import wait_until
from tests.tensorboard_events import read_scalars

# Answers each request once the file `release` exists. The checkpoint's content selects the reply.
MOCK_WORKER = """
import json, pathlib, sys, time
for line in sys.stdin:
    checkpoint = pathlib.Path(json.loads(line)["checkpoint"])
    content = checkpoint.read_text()
    checkpoint.with_name("started").touch()
    while not checkpoint.with_name("release").exists():
        time.sleep(0.01)
    if content == "crash":
        sys.exit(3)
    floats = content != "bad" and {"benchmark": float(content), "contract_suspect": 0}
    reply = {"floats": floats} if floats else {"error": "unreadable"}
    print(json.dumps(reply), flush=True)
"""


class MockRunner:
    """Has the attributes of rsl_rl's runner before 3.2. `learn` saves each (iteration, content) that it is given."""

    def __init__(self, directory):
        self.directory, self.cfg, self.scalars = directory, {}, []
        self.writer = SimpleNamespace(add_scalar=lambda *scalar: self.scalars.append(scalar))

    def save(self, path, content):
        path.write_text(str(content))

    def learn(self, checkpoints, release=True):
        for iteration, content in checkpoints:
            self.save(self.directory / f"model_{iteration}.pt", content)
            deadline = time.monotonic() + 60
            while not (self.directory / "started").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
        if release:
            (self.directory / "release").touch()

    def get_logged_scores(self):
        return [(step, value) for name, value, step in self.scalars if name == "gauge/benchmark"]


@pytest.fixture
def attach_mock_worker(tmp_path):
    """Returns a MockRunner whose hook runs MOCK_WORKER."""
    (tmp_path / "worker.py").write_text(MOCK_WORKER)
    (python := tmp_path / "python").write_text(f"#!/bin/sh\nexec '{sys.executable}' '{tmp_path / 'worker.py'}'\n")
    python.chmod(0o700)

    def attach(runner_class=MockRunner, **options):
        runner = runner_class(tmp_path)
        runner.hook = RslRlHook(runner, python=python, **options)
        return runner

    return attach


def test_training_runs_ahead_of_a_blocked_worker_and_the_queue_is_bounded(attach_mock_worker, capsys):
    runner = attach_mock_worker()
    runner.learn((iteration, iteration / 10) for iteration in range(7))
    assert runner.get_logged_scores() == [(0, 0), (3, 0.3), (4, 0.4), (5, 0.5), (6, 0.6)]
    assert "skipped model_2.pt" in capsys.readouterr().err


def test_an_overwritten_checkpoint_is_logged_once_with_its_last_content(attach_mock_worker):
    runner = attach_mock_worker()
    runner.learn([(0, 0.1), (0, 0.2)])
    assert runner.get_logged_scores() == [(0, 0.2)]


def test_errors_and_crashes_are_reported_and_later_checkpoints_are_evaluated(attach_mock_worker, capsys):
    runner = attach_mock_worker()
    runner.learn([(0, "bad"), (1, "crash"), (2, 0.5)])
    assert runner.get_logged_scores() == [(2, 0.5)]
    messages = capsys.readouterr().err
    assert "no result for model_0.pt: unreadable" in messages and "exited with status 3" in messages


def test_learn_returns_after_the_timeout_and_can_be_called_again(attach_mock_worker, capsys):
    runner = attach_mock_worker(timeout=1)
    runner.learn([(0, 0.1)], release=False)
    assert runner.scalars == [] and "timeout=1 s" in capsys.readouterr().err
    (runner.directory / "started").unlink()
    runner.learn([(1, 0.2)])
    assert runner.get_logged_scores() == [(1, 0.2)]


def test_results_that_arrive_in_one_iteration_drop_none_of_the_trainers_wandb_values(
    attach_mock_worker, wandb, read_wandb_run
):
    class SlowRunner(MockRunner):
        def learn(self, checkpoints):
            super().learn(checkpoints)
            wait_until(lambda: len(self.hook.results) > 1, 60)
            time.sleep(0.5)  # the rest of an iteration, in which the other results arrive
            for step in range(3):
                wandb.log({"reward": step}, step=step)

    runner = attach_mock_worker(SlowRunner)
    runner.writer = type("WandbWriter", (), {})()
    with wandb.init():
        runner.learn((iteration, iteration / 4) for iteration in range(4))
    rows, _ = read_wandb_run()
    assert [row["reward"] for row in rows if "reward" in row] == [0, 1, 2]
    assert [row["gauge/benchmark"] for row in rows if "gauge/benchmark" in row] == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"runner": "logs"}, "runner must be"), ({"contract": {}}, "contract must be"), ({"python": "/"}, "executable")],
)
def test_bad_arguments_are_rejected(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        RslRlHook(**{"runner": MockRunner(tmp_path)} | options)


def test_the_hook_imports_only_the_standard_library_and_parses_on_python_3_10():
    script = "import sys, mjx_gauge.hooks\nfor n, m in sys.modules.items(): 'mjx_gauge' in n and print(m.__file__)"
    root = Path(mjx_gauge.__file__).parents[1]
    for path in subprocess.check_output([sys.executable, "-S", "-c", script], cwd=root, text=True).splitlines():
        ast.parse(Path(path).read_text(encoding="utf-8"), feature_version=(3, 10))


def make_real_runner(log_directory, logger):
    torch, tensordict = pytest.importorskip("torch"), pytest.importorskip("tensordict")
    runners = pytest.importorskip("rsl_rl.runners")

    def get_observations():
        return tensordict.TensorDict({"policy": torch.randn(4, 45)}, [4])

    def step(actions):
        return get_observations(), -actions.square().sum(1), torch.zeros(4), {}

    env = SimpleNamespace(
        num_envs=4, num_actions=12, device="cpu", cfg={}, get_observations=get_observations, step=step
    )
    model = {"class_name": "MLPModel", "hidden_dims": [16], "activation": "tanh", "obs_normalization": True}
    config = {
        "num_steps_per_env": 4,
        "save_interval": 2,
        "logger": logger,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO"},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model,
    }
    torch.manual_seed(0)
    return runners.OnPolicyRunner(env, config, str(log_directory))


def test_a_real_runner_logs_each_checkpoint_to_wandb(tmp_path, read_wandb_run):
    runner = make_real_runner(tmp_path / "run", {"class_name": "WandbLogWriter", "project_name": "test"})
    (contract := tmp_path / "elu.yaml").write_text("{extends: go2, activation: elu}")
    suite = {"terrains": "flat", "goals": "target_pos_velocity", "time_limit": 0.5}
    hook = RslRlHook(runner, contract, suite=suite, engine="mujoco", threads=1)
    runner.learn(3)

    series = Series.read(tmp_path / "run/gauge/checkpoints.json")
    expected = {entry.step: pytest.approx(entry.scores["benchmark"], abs=1e-6) for entry in series.checkpoints}
    assert list(expected) == [0, 2] == list(hook.results)
    rows, _ = read_wandb_run()
    assert {row["gauge/step"]: row["gauge/benchmark"] for row in rows if "gauge/benchmark" in row} == expected
    assert read_scalars(tmp_path / "run", "gauge/benchmark") == expected
    assert sum("Loss/value" in row for row in rows) == 3
    results = json.loads((tmp_path / "run/gauge/model_2.pt/results.json").read_text())
    assert (results["contract"]["activation"], results["experiment"], results["step"]) == ("tanh", "run", 2)
    assert series.protocol_label == "standard v2"
