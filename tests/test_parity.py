import pytest

from bench import leaderboard, parity
from mjx_gauge import Suite, evaluate, load_policy


def test_flat_and_slope_agree_with_robogauge(shared):
    pytest.importorskip("torch")
    comparisons = parity.compare_with_reference(shared, "mjx", ("flat", "slope_fd"))
    assert len(comparisons) == 2 + 9
    assert not parity.list_tolerance_violations(comparisons), comparisons


@pytest.mark.parametrize(
    ("name", "contract"),
    [  # bench.leaderboard also runs the last two under their contract.yaml
        ("leggedgym_go2_mlp", "contract.yaml"),
        ("rlsar_go2_himloco", "config.yaml"),
        ("unitree_rl_lab_go2_onnx", "deploy.yaml"),
    ],
)
def test_published_policies_track_as_in_an_independent_implementation(shared, name, contract):
    path = shared / leaderboard.POLICIES[name]
    pytest.importorskip("onnx" if path.suffix == ".onnx" else "torch")
    policy, params = load_policy(path, path.parent / contract)
    result = evaluate(params, policy, suite=Suite(terrains="flat", frictions=0.8))
    expected = pytest.approx(leaderboard.TRACKING[name], abs=leaderboard.TRACKING_TOLERANCE)
    assert leaderboard.get_tracking_metrics(result.to_dict()) == expected
