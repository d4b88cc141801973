import pytest
import yaml

from mjx_gauge.policy.checkpoint_discovery import find_checkpoints, parse_training_steps


@pytest.mark.parametrize(
    "expected",
    [
        {"model_1000.pt": 1000, "model_50.pt": 50, "model_0.pt": 0, "best.pt": None},
        {"go2_cts_max2_100k.pt": 100_000, "go2_cts_max2_1.5M.pt": 1_500_000, "policy_go2.onnx": None},
        {"run3_200_v2.onnx": 200, "run3_400_v2.onnx": 400},
        {"run3_200_v2.onnx": 200},
        {"000000512": 512, "000001024": 1024},
        {"a.pt": None, "b.pt": None},
    ],
)
def test_steps_are_parsed_from_names(expected):
    assert parse_training_steps(list(expected)) == list(expected.values())


def test_only_a_directory_of_policies_has_checkpoints(tmp_path):
    names = ["brax/10/_METADATA", "brax/9/_METADATA", "brax/11.orbax-checkpoint-tmp-1/_METADATA", "brax/notes.txt"]
    for name in [*names, "brax/._9.pt", "converted/graph.json", "converted/weights/_METADATA"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    checkpoints = find_checkpoints(tmp_path / "brax", "go2")
    assert [(checkpoint.path.name, checkpoint.step) for checkpoint in checkpoints] == [("9", 9), ("10", 10)]
    for name in ("brax/9", "converted", "brax/notes.txt", "absent"):
        assert find_checkpoints(tmp_path / name) == []


@pytest.mark.parametrize("contract", [None, "run/contract.yaml"])
def test_an_encoder_is_not_a_checkpoint(tmp_path, monkeypatch, contract):
    monkeypatch.chdir(tmp_path)
    (directory := tmp_path / "run").mkdir()
    for name in ("body_100.pt", "body_200.pt", "encoder_3.pt"):
        (directory / name).touch()
    wiring = {"encoders": [{"name": "latent", "file": "./encoder_3.pt"}], "policy_inputs": ["observation", "latent"]}
    (directory / "contract.yaml").write_text(yaml.safe_dump({"extends": "go2"} | wiring))
    checkpoints = find_checkpoints(directory.relative_to(tmp_path), contract)
    assert {checkpoint.path.name: checkpoint.step for checkpoint in checkpoints} == {
        "body_100.pt": 100,
        "body_200.pt": 200,
    }
