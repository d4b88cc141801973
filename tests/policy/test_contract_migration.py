import shutil
from pathlib import Path

import pytest

from mjx_gauge.files import format_yaml
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.contract_resolver import read_source
from mjx_gauge.policy.load import locate_policy

STORED = load_contract("go2").to_dict() | {
    "history": {"frames": 2, "layout": "frame_major", "newest": "first"},
    "observations": [{"term": "command"}, {"term": "last_action"}, {"term": "last_action", "history": {"lag": 1}}],
}


def list_blocks(contract):
    return [(group.width, group.history.lag) for group in contract.observation_groups]


@pytest.mark.parametrize(
    "load",
    [
        lambda directory: locate_policy(directory, None)[1],
        lambda directory: locate_policy(directory, directory)[1],
        lambda directory: load_contract(str(directory / "contract.yaml")),
        lambda directory: load_contract({"extends": str(directory)}),
        lambda directory: load_contract(read_source(directory, Path(), validate_path=lambda path: None).content),
    ],
)
def test_format_1_directory_keeps_one_block_per_lag(tmp_path, load):
    directory = shutil.copytree(Path(__file__).parent / "network/format_1", tmp_path / "converted")
    (directory / "contract.yaml").write_text(format_yaml(STORED))
    assert list_blocks(load(directory)) == [(15, 0), (12, 1)]


def test_frames_are_shared_only_if_every_lagged_term_is_a_repeat():
    assert list_blocks(load_contract(STORED)) == [(27, 0)]
    terms = [*STORED["observations"], {"term": "joint_vel", "history": {"lag": 1}}]
    assert list_blocks(load_contract(STORED | {"observations": terms})) == [(15, 0), (24, 1)]
