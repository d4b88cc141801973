import hashlib
import io
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network import formats
from mjx_gauge.policy.network.read import hash_policy_files, read_network


def make_archive(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name, data in members.items():
            file.writestr(f"policy/{name}", data)
    return content.getvalue()


SCRIPTED = make_archive(**{"constants.pkl": b".", "data/0": b"weights"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>", "web page"),
        (b"robot: go2\n", "is not a policy"),
        (pickle.dumps({"a": 1}), "Python pickle"),
        (SCRIPTED[:-30], "corrupt zip archive"),
        (SCRIPTED.replace(b"weights", b"weighty"), "fails its checksum"),
        (make_archive(notes=b"hello"), "not a PyTorch file"),
        (make_archive(archive_format=b"pt2"), "holds 0 exported graphs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_is_named(content, message, tmp_path):
    (tmp_path / "policy.pt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_network(tmp_path / "policy.pt")


def test_directory_lists_its_policies(tmp_path):
    (tmp_path / "model_10.pt").touch()
    with pytest.raises(InputError, match=r"Name one of the files in it: model_10\.pt"):
        read_network(tmp_path)


def test_file_above_the_size_limit_is_rejected(tmp_path):
    with (tmp_path / "policy.pt").open("wb") as file:
        file.truncate(formats.MAX_POLICY_BYTES + 1)
    with pytest.raises(InputError, match="the limit for a policy is 500 MB"):
        read_network(tmp_path / "policy.pt")


def test_missing_file_is_reported_before_any_heavy_import():
    code = (
        "import sys; sys.modules.update(jax=None, torch=None, onnx=None);"
        "from mjx_gauge.policy.network.read import read_network; read_network('absent.pt')"
    )
    run = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(formats.__file__).parents[3]
    )
    assert run.stderr.endswith("InputError: The policy absent.pt does not exist.\n")


def test_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "policy.onnx").write_bytes(b"\x08\x07")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match="Reading ONNX needs onnx"):
        read_network(tmp_path / "policy.onnx")


def test_sha256_of_a_file(tmp_path):
    (tmp_path / "policy.pt").write_bytes(SCRIPTED)
    assert hash_policy_files(tmp_path / "policy.pt") == hashlib.sha256(SCRIPTED).hexdigest()
