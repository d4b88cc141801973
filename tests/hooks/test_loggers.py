from types import SimpleNamespace

import pytest

from mjx_gauge import InputError
from mjx_gauge.hooks import TensorBoardLogger, WandbLogger
from tests.tensorboard_events import read_scalars


def make_result(benchmark):
    return SimpleNamespace(to_floats=lambda prefix="": {f"{prefix}benchmark": benchmark})


def test_tensorboard_keeps_results_and_the_trainers_values_that_are_logged_within_a_second(tmp_path):
    with pytest.importorskip("tensorboardX").SummaryWriter(str(tmp_path)) as writer:
        logger = TensorBoardLogger(tmp_path)
        for step in range(5):
            writer.add_scalar("reward", -step, step)
            logger(step, make_result(step / 4))
    assert read_scalars(tmp_path, "gauge/benchmark") == {step: step / 4 for step in range(5)}
    assert read_scalars(tmp_path, "reward") == {step: -step for step in range(5)}


def test_wandb_keeps_late_results_and_the_trainers_values(wandb, read_wandb_run):
    with pytest.raises(InputError, match=r"wandb\.init"):
        WandbLogger()
    with wandb.init() as run:
        logger = WandbLogger()
        logger(0, make_result(0.1))
        run.log({"reward": 1}, step=0)
        run.log({"reward": 2}, step=70)
        logger(50, make_result(0.2))
        logger(60, make_result(0.3))
        run.log({"reward": 3}, step=71)
    rows, axes = read_wandb_run()
    logged = [(row["gauge/step"], row["gauge/benchmark"]) for row in rows if "gauge/benchmark" in row]
    assert logged == [(0, 0.1), (50, 0.2), (60, 0.3)]
    assert [row["reward"] for row in rows if "reward" in row] == [1, 2, 3]
    assert axes["gauge/benchmark"] == "gauge/step"
