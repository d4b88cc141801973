import mjx_gauge
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.results.io import serialize_contract, write_results
from mjx_gauge.results.provenance import compute_run_setup, load_reusable_results
from tests.synthetic import make_results


def test_a_stored_result_is_reusable_only_with_the_same_content(tmp_path):
    contract, suite, sha256 = load_contract("go2"), Suite(terrains="flat", frictions=0.6), "ab" * 32
    setup = compute_run_setup(contract, suite, "mjx")
    assert load_reusable_results(tmp_path, sha256, setup) is None
    stored = make_results(terrains="flat", frictions=0.6)
    stored |= {"contract": serialize_contract(contract), "versions": {"mjx-gauge": mjx_gauge.__version__}}
    write_results(tmp_path, stored)
    assert load_reusable_results(tmp_path, sha256, setup).scores == stored["scores"]
    assert load_reusable_results(tmp_path, "cd" * 32, setup) is None
    for changed_setup in (
        compute_run_setup(load_contract({"extends": "go2", "kp": 1}), suite, "mjx"),
        compute_run_setup(contract, Suite(terrains="flat", frictions=0.7), "mjx"),
        compute_run_setup(contract, suite, "mujoco"),
    ):
        assert load_reusable_results(tmp_path, sha256, changed_setup) is None
