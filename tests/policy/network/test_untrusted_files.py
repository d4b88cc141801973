"""Damaged and hostile policy files: each converts or raises InputError, within the limits, and nothing in it is run."""

import contextlib
import io
import pickle
import random
import re
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network import inert_pickle, limits, torchscript_source
from mjx_gauge.policy.network.read import read_network, source_runtime

EMPTY_MODULE_PICKLE = b"\x80\x02c__torch__\nPolicy\n)\x81}b."
MAX_PEAK_BYTES = 100_000_000
FUZZ_CASE_COUNT = 150


def write_archive(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_torchscript(path, body, data=EMPTY_MODULE_PICKLE):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    code = f"class Policy(Module):\n  def forward(self, x: Tensor) -> Tensor:\n{lines}    return torch.tanh(x)\n"
    return write_archive(path, {"m/code/__torch__.py": code, "m/data.pkl": data, "m/constants.pkl": b"\x80\x02)."})


@pytest.fixture
def low_limits(monkeypatch):
    """The same checks, reached sooner."""
    monkeypatch.setattr(limits, "MAX_FORWARD_STEPS", 30_000)
    monkeypatch.setattr(limits, "MAX_FORWARD_ELEMENTS", 2**20)
    monkeypatch.setattr(inert_pickle, "MAX_OPCODES", 10_000)
    monkeypatch.setattr(torchscript_source, "MAX_SOURCE_BYTES", 100_000)
    monkeypatch.setattr(torchscript_source, "MAX_SOURCE_TOKENS", 30_000)
    monkeypatch.setattr("mjx_gauge.policy.network.torch_program.MAX_TOTAL_STEPS", 100_000)


@contextlib.contextmanager
def assert_memory_is_bounded():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MAX_PEAK_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "statement",
    [
        "torch.save(x, PATH)",
        "y = torch.fill_(torch.from_file(PATH, True, 4), 1.0)",
        "ops.aten.save(x, PATH)",
        "open(PATH, 'w')",
        "__import__('pathlib').Path(PATH).touch()",
        "x.value.sample.tofile(PATH)",
        "getattr(getattr(x, 'storage'), '__class__')",
        "import os",
    ],
)
def test_code_cannot_write_a_file(statement, tmp_path):
    target = tmp_path / "notes.txt"
    target.write_text("unchanged")
    path = write_torchscript(tmp_path / "policy.pt", statement.replace("PATH", repr(str(target))))
    with contextlib.suppress(InputError):
        actions = source_runtime(path, input_widths=(12,)).step(np.ones(12))
        np.testing.assert_allclose(actions, np.full(12, np.tanh(1)), rtol=1e-6)
    assert target.read_text() == "unchanged"


@pytest.mark.parametrize("container", ["pickle", "checkpoint", "torchscript"])
def test_pickled_call_is_never_made(container, tmp_path):
    content = b"\x80\x02cos\nmkdir\n" + pickle.dumps((str(tmp_path / "created"),), 2)[2:-1] + b"R."
    path = tmp_path / "policy.pt"
    if container == "pickle":
        path.write_bytes(content)
    else:
        write_torchscript(path, "", content) if container == "torchscript" else write_archive(
            path, {"m/data.pkl": content}
        )
    with pytest.raises(InputError):
        read_network(path, activation="elu")
    assert not (tmp_path / "created").exists()


REPEAT = "for i in range(100):\n  "
HOSTILE_CODE = {
    "endless loop": ("while True:\n  pass", "interpreter steps"),
    "refunded steps": ("while True:\n  torch.mul([1], -99999)", "interpreter steps"),
    "recursion": ("(self).forward(x)", "64 levels"),
    "large array": ("x = torch.zeros([100000, 100000])", "exceeds the limit"),
    "empty array": ("torch.sum(torch.zeros([0, 100000, 100000]), 0)", "exceeds the limit"),
    "broadcast": ("torch.add(torch.zeros([100000, 1]), torch.zeros([100000]))", "exceeds the limit"),
    "outer product": ("torch.matmul(torch.zeros([100000, 1]), torch.zeros([1, 100000]))", "exceeds the limit"),
    "fancy index": ("torch.index(torch.zeros([1, 99999]), [torch.zeros([99999], dtype=4)])", "exceeds the limit"),
    "padding": ("torch.pad(x, [0, 10000000000], 'reflect')", "exceeds the limit"),
    "kernel": ("torch.max_pool1d(x, [1000000000], [1], [1000000000])", "exceeds the limit"),
    "triangle of a vector": ("torch.tril(torch.zeros([100000]))", "rank 2 or more"),
    "doubling tensor": (REPEAT + "x = torch.cat([x, x], -1)", "array elements"),
    "doubling list": ("y = [1]\n" + REPEAT + "torch.extend(y, y)", "interpreter steps"),
    "doubling string": ("y = 'a'\n" + REPEAT + "y = torch.add(y, y)", "interpreter steps"),
    "repeated list": ("torch.mul([1], 10000000000)", "interpreter steps"),
    "list as a number": ("x = torch.add(x, [1], alpha=1000000000)", "aten::add"),
    "squared integer": ("y = 3\n" + REPEAT + "y = torch.mul(y, y)", "64 bits"),
    "shared sublists": ("y = [1]\nfor i in range(50):\n  y = [y, y]\ntorch.eq(y, [y])", "interpreter steps"),
    "tuple key": ("y = (1,)\n" + REPEAT + "y = (y, y)\nz = {y: 1}", "dictionary key"),
    "deep expression": ("y = " + "[" * 5000 + "]" * 5000, "Cannot parse"),
    "long chain": ("y = " + "-" * 20000 + "1", "not a valid TorchScript file"),
    "dense source": ("y = [" + "1," * 20000 + "]", "30,000 tokens"),
    "long source": ("y = 1\n" * 20000, "source exceeds the limit"),
}


@pytest.mark.parametrize("case", HOSTILE_CODE)
def test_interpreter_limits_are_enforced(case, tmp_path, low_limits):
    body, message = HOSTILE_CODE[case]
    path = write_torchscript(tmp_path / "policy.pt", body)
    with assert_memory_is_bounded(), pytest.raises(InputError, match=message):
        source_runtime(path, input_widths=(12,))


HOSTILE_PICKLES = {
    "large memo index": b"Nr\xff\xff\xff\x7f",
    "large length": b"\x8e" + (2**40).to_bytes(8, "little"),
    "exponential key": b"})" + b"2\x86" * 100 + b"Ns",
    "exponential tree": b")" + b"2\x86" * 50,
    "deep nesting": b")" + b"\x85" * 5000,
    "cycle": b"]2a",
    "many opcodes": b"N0" * 20_000 + b"N",
}


@pytest.mark.parametrize("case", HOSTILE_PICKLES)
def test_pickle_limits_are_enforced(case, tmp_path, low_limits):
    content = b"\x80\x04" + HOSTILE_PICKLES[case] + b"."
    (tmp_path / "params").write_bytes(content)
    checkpoint = write_archive(tmp_path / "model.pt", {"m/data.pkl": content})
    for path in (tmp_path / "params", checkpoint, write_torchscript(tmp_path / "policy.pt", "", content)):
        with assert_memory_is_bounded(), pytest.raises(InputError):
            read_network(path, activation="elu")


def test_zip_bomb_is_rejected_before_it_is_expanded(tmp_path):
    path = write_archive(tmp_path / "policy.pt", {"m/data.pkl": bytes(2 * MAX_PEAK_BYTES)}, zipfile.ZIP_DEFLATED)
    with assert_memory_is_bounded(), pytest.raises(InputError, match=r"expands from 0\.2 MB to 200 MB"):
        read_network(path)
    declared_size = (2 * MAX_PEAK_BYTES).to_bytes(4, "little")
    path.write_bytes(path.read_bytes().replace(declared_size, (10).to_bytes(4, "little")))
    with assert_memory_is_bounded(), pytest.raises(InputError, match="fails its checksum"):
        read_network(path)
    with pytest.raises(InputError, match="compression method"):
        read_network(write_archive(path, {"m/data.pkl": b"N."}, zipfile.ZIP_BZIP2))


def test_tensor_cannot_reach_past_its_storage(tmp_path):
    path = write_torchscript(tmp_path / "policy.pt", "x = torch.as_strided(torch.ones([4]), [12], [1000], 0)")
    with pytest.raises(InputError, match=r"exceeds its storage of 4 elements"):
        read_network(path)


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    """A file of each format that is read without its own library, by name."""
    torch = pytest.importorskip("torch")
    from tests.torch_jit import save_module

    directory, nn = tmp_path_factory.mktemp("valid"), torch.nn
    actor = nn.Sequential(nn.Linear(6, 4), nn.ELU(), nn.Linear(4, 12))
    module = nn.Sequential(
        nn.Unflatten(1, (2, 3)), nn.Conv1d(2, 3, 2), nn.Flatten(), nn.LayerNorm(6), nn.GRUCell(6, 12)
    )
    save_module(module, directory / "torchscript.pt")
    torch.export.save(torch.export.export(module, (torch.zeros(1, 6),)), directory / "exported.pt2")
    checkpoint = {"model_state_dict": actor.state_dict(prefix="actor.")}
    torch.save(checkpoint, directory / "checkpoint.pt")
    torch.save(checkpoint, directory / "legacy.pt", _use_new_zipfile_serialization=False)
    layer = {"kernel": np.ones((6, 24), np.float32), "bias": np.ones(24, np.float32)}
    parameters = {"mean": np.zeros(6), "std": np.ones(6)}, {"params": {"hidden_0": layer}}
    (directory / "brax.pkl").write_bytes(pickle.dumps(parameters))
    return {path.stem: path for path in directory.iterdir()}


def test_no_format_imports_torch(valid_files):
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from mjx_gauge.policy.network.read import read_network\n"
        "print(*(read_network(path, activation='elu')[0].action_width for path in sys.argv[1:]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *valid_files.values()], text=True)
    assert printed.split() == ["12"] * 5


def mutate_bytes(content, rng):
    start = rng.randrange(len(content))
    other = rng.randrange(len(content))
    replacement = rng.choice(
        [b"", rng.randbytes(1), rng.randbytes(4), b"\xff\xff\xff\x7f", content[other : other + 12]]
    )
    return content[:start] + replacement + content[start + rng.choice([0, 1, len(replacement)]) :]


def mutate_token(content, rng):
    """Replace one name or number, so that the text still parses."""
    tokens = list(re.finditer(rb"-?\d+|\w+", content))
    token = rng.choice(tokens)
    replacement = rng.choice([b"0", b"-1", b"3", b"99999999999", b"1e400", b"[]", b"{}", b'"a"', rng.choice(tokens)[0]])
    return content[: token.start()] + replacement + content[token.end() :]


def mutate_file(content, rng):
    """Mutate the raw bytes, or one member of an archive under a valid checksum."""
    if not content.startswith(b"PK") or rng.random() < 0.2:
        return mutate_bytes(content, rng)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([name for name in members if name.endswith((".py", ".pkl", ".json")) and members[name]])
    members[name] = (mutate_bytes if name.endswith(".pkl") else mutate_token)(members[name], rng)
    return write_archive(io.BytesIO(), members).getvalue()


@pytest.mark.parametrize("name", ["torchscript", "exported", "checkpoint", "legacy", "brax"])
def test_mutated_file_converts_or_raises_input_error(name, valid_files, tmp_path, low_limits):
    rng, content, path, rejected_count = random.Random(0), valid_files[name].read_bytes(), tmp_path / "policy", 0
    for _ in range(FUZZ_CASE_COUNT):
        path.write_bytes(mutate_file(content, rng))
        try:
            read_network(path, activation="elu", input_widths=(6,))
        except InputError:
            rejected_count += 1
    assert 0 < rejected_count < FUZZ_CASE_COUNT
