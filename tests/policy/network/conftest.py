import warnings

import jax
import numpy as np
import pytest

from mjx_gauge.policy.network.read import read_network

TOLERANCE = 1e-4  # float32 sums taken in another order, through a few layers


def _make_observations(width, steps):
    """Observations of the size that scaled sensor terms have."""
    return np.random.default_rng(0).uniform(-1, 1, (steps, width)).astype(np.float32)


def _compute_actions(network, params, observations, reset_at):
    step, actions = jax.jit(network.apply), []
    with jax.numpy_rank_promotion("raise"):
        for i, obs in enumerate(observations):
            if i in (0, reset_at):
                carry = network.initial_carry(params)
            action, carry = step(params, obs, carry)
            actions.append(action)
    return np.array(actions)


@pytest.fixture(scope="session")
def assert_agrees():
    """Check a policy file against a reference with `reset` and `step`, over steps that include a reset."""

    def assert_matches_reference(path, reference, steps=8, **options):
        network, params = read_network(path, **options)
        observations, expected = _make_observations(sum(network.input_widths), steps), []
        for i, obs in enumerate(observations):
            if i in (0, steps // 2):
                reference.reset()
            expected.append(reference.step(obs))
        assert np.isfinite(expected).all()
        assert np.ptp(expected, axis=0).max() > 0, "a constant action would make the comparison vacuous"
        np.testing.assert_allclose(
            _compute_actions(network, params, observations, steps // 2), expected, rtol=0, atol=TOLERANCE
        )
        return network, params

    return assert_matches_reference


@pytest.fixture
def export(tmp_path):
    """Save a torch module as one of the exporters does."""
    torch = pytest.importorskip("torch")
    from tests.torch_jit import save_module, trace_module

    def save_policy_file(module, exporter="script", shapes=((1, 6),), **options):
        path, inputs = tmp_path / f"policy_{len(list(tmp_path.iterdir()))}", tuple(map(torch.randn, shapes))
        with warnings.catch_warnings(action="ignore"):
            if exporter == "script":
                save_module(module, path)
            elif exporter == "trace":
                save_module(trace_module(module, inputs), path)
            elif exporter in ("export", "decomposed"):
                program = torch.export.export(module, inputs, **options)
                with path.open("wb") as file:
                    torch.export.save(program if exporter == "export" else program.run_decompositions(), file)
            else:
                pytest.importorskip("onnxscript" if exporter == "dynamo" else "onnx")
                torch.onnx.export(module, inputs, path, dynamo=exporter == "dynamo", verbose=False, **options)
        return path

    return save_policy_file
