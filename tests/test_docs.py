"""The manual's Python and shell examples run and give the expected results, and its links resolve."""

import contextlib
import itertools
import re
import shutil
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml

import mjx_gauge
from mjx_gauge import InputError, Suite, evaluate
from mjx_gauge.cli.main import COMMANDS
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.load import BUNDLED_POLICY
from mjx_gauge.render.context import require_opengl
from mjx_gauge.world.robot import load_robot
from tests import doc_files
from tests.doc_commands import ExampleShell, read_command_lines
from tests.doc_examples import ROOT, read_code_blocks, run_examples
from tests.remote.policy_host import host_policy

PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/*.md"))]
FIRST_PAGE = "docs/getting-started.md"
# These pages need a built-in contract or a single policy file, which the bundled policy cannot stand for.
LINEAR_POLICY_WIDTHS = {"docs/environments.md": 48, "docs/export.md": 45, "docs/formats.md": 45, "docs/server.md": 45}
OUTPUT_FLAGS = ("--out", "--npz", "--plot", "--record")
GO2_MODEL = DATA_DIRECTORY / "resources/go2/go2.xml"


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch, request):
    """Each page with an example needs a `check_<page>` function, which prepares its files and verifies its result."""
    monkeypatch.chdir(tmp_path)
    globals()[f"check_{Path(page).stem.lower().replace('-', '_')}"](page, request)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_resolve(page):
    path = ROOT / page
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        target = path.parent / name if name else path
        assert target.exists(), name
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings of the Markdown file `path`."""
    headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_command_has_an_example():
    lines = [words for page in PAGES for words in read_command_lines(page)]
    assert {words[1] for words in lines if words[0] == "mjx-gauge"} == set(COMMANDS)


@pytest.mark.parametrize("page", [page for page in PAGES if read_command_lines(page) and page != FIRST_PAGE])
def test_shell_examples_run(page, first_page_directory, tmp_path, monkeypatch, capfd):
    """Each page starts with the files that FIRST_PAGE leaves, or with policies for a built-in contract."""
    if width := LINEAR_POLICY_WIDTHS.get(page):
        doc_files.write_linear_policies(tmp_path, width)
    else:
        shutil.copytree(first_page_directory, tmp_path, dirs_exist_ok=True)
        shutil.copytree(tmp_path / "results/new", tmp_path / "results/old")
    if page == "docs/logs.md":
        doc_files.write_logs(tmp_path)
    monkeypatch.chdir(tmp_path)
    run_shell_examples(page)
    assert "could not" not in capfd.readouterr().err  # a report or a recording that failed after the scores were saved


@pytest.fixture(scope="module")
def first_page_directory(tmp_path_factory):
    """The working directory after the examples of FIRST_PAGE."""
    for module in ("onnx", "cyclonedds", "fastapi", "mcap", "matplotlib"):
        pytest.importorskip(module)
    doc_files.write_bundled_policies(directory := tmp_path_factory.mktemp("examples"))
    with contextlib.chdir(directory):
        run_shell_examples(FIRST_PAGE)
    assert "Joystick limits on flat" in (directory / "results/new/report.html").read_text(encoding="utf-8")
    assert (directory / "policy_deploy/deploy.yaml").exists()
    return directory


def run_shell_examples(page):
    """Run the lines of `page`. Each must write what its output flags name, and all but a few must write a file."""

    def list_files():
        return {(path, path.stat().st_mtime_ns) for path in Path().rglob("*.*")}

    with ExampleShell(uses_bundled_policy=page not in LINEAR_POLICY_WIDTHS) as shell:
        for words in read_command_lines(page):
            if not can_render() and ("--save-video" in words or words[1] == "replay"):
                continue
            earlier_files = list_files()
            shell.run_line(words)
            assert list_files() - earlier_files or {"check", "play", "--list", "&"} & set(words), words
            for flag, value in itertools.pairwise(words):
                assert flag not in OUTPUT_FLAGS or value.startswith("--") or Path(value).exists(), words


def can_render():
    with contextlib.suppress(InputError):
        return require_opengl() is None
    return False


def test_scripts_and_extras_exist():
    text = "".join((ROOT / page).read_text(encoding="utf-8") for page in PAGES)
    scripts = re.findall(r"python ((?:bench|examples)/\S+\.py)", text)
    scripts += [f"bench/{name}.py" for name in re.findall(r"python -m bench\.(\w+)", text)]
    assert [script for script in scripts if not (ROOT / script).exists()] == []
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(",".join(re.findall(r"pip install '\.\[(.*?)\]'", text)).split(",")) <= set(extras)


def write_yaml_example(page, path, index=0):
    Path(path).write_text(read_code_blocks(page, "yaml")[index])


def check_readme(page, request):
    assert run_examples(page)[-1]["result"].benchmark > 0.2


def check_benchmark(page, request):
    namespace = run_examples(page)[-1]
    assert 0 < namespace["standing"] < namespace["walking"]
    assert namespace["findings"]["AMP", "pose error"].value < 1e-4


def check_check(page, request):
    assert run_examples(page)[-1]["gait"].faults == []


def check_contracts(page, request):
    widths = [load_contract(yaml.safe_load(text)).input_widths for text in read_code_blocks(page, "yaml")]
    assert widths == [(270,), (123,), (1080,), (15, 5), (1350,)]
    assert run_examples(page)[-1]["policy"].contract.kp == (25,) * 12


def check_environments(page, request):
    pytest.importorskip("gymnasium")
    assert [namespace["obs"].shape for namespace in run_examples(page)] == [(48,), (66, 48), (48,), (8, 45)]


def check_logs(page, request):
    robot = load_robot("go2")
    middle = robot.model.jnt_range[1:].mean(axis=1)
    np.savez("walk.npz", time=[0, 0.02], joint_pos=[middle, middle], joint_names=robot.joints)
    scores = run_examples(page)[-1]["scores"]
    assert scores.metrics["dof_limits"]["mean"] == 1 and "dof_power" in scores.missing


def check_formats(page, request):
    torch = pytest.importorskip("torch")
    from tests.torch_jit import save_module

    def evaluate_one_cell(params, policy):  # the default suite takes minutes over HTTP
        suite = Suite(terrains="flat", frictions=1, seeds=0, goals="max_velocity")
        return evaluate(params, policy, suite=suite, engine="mujoco")

    request.getfixturevalue("monkeypatch").setattr("mjx_gauge.evaluate", evaluate_one_cell)
    torch.manual_seed(0)
    save_module(network := torch.nn.Sequential(torch.nn.Linear(45, 12), torch.nn.Tanh()), Path("policy.pt"))
    with host_policy() as url:
        namespace = run_examples(page, {"http://127.0.0.1:8000": url})[-1]
    np.testing.assert_allclose(namespace["action"], network(torch.zeros(45)).detach(), atol=1e-6)
    results = namespace["result"].to_dict()
    assert results["policy"]["path"] == url
    assert 0 < results["scores"]["flat"] < 1


def check_reports(page, request):
    red, green, blue = np.moveaxis(run_examples(page)[-1]["picture"].astype(int), -1, 0)
    assert (green > np.maximum(red, blue) + 60).any()  # the command arrow


def check_limits(page, request):
    namespace = run_examples(page)[-1]
    assert namespace["distance"].value > 0
    assert all(low < 0 < high for low, high in namespace["envelope"].limits["flat"].values())
    assert Path("my_result/risks.json").exists() and Path("my_result/envelope.json").exists()
    description = {"model": str(GO2_MODEL), "standing_pose": list(load_robot("go2").standing_pose)}
    Path("robot.yaml").write_text(yaml.safe_dump(description) + read_code_blocks(page, "yaml")[0])
    assert [rating.assumed for rating in load_robot("robot.yaml").motors if rating] == [False, False, True]


def check_robots(page, request):
    Path("my_dog").mkdir()
    shutil.copy(GO2_MODEL, "my_dog/dog.xml")
    write_yaml_example(page, "my_dog/robot.yaml")
    assert run_examples(page)[-1]["robot"].spawn_height == 0.4


def check_server(page, request):
    pytest.importorskip("fastapi")
    from tests.serve.fake_server import FakeServer
    from tests.serve.server_process import CONTRACT

    capsys = request.getfixturevalue("capsys")
    with FakeServer(Path("jobs").absolute()) as server:
        server.worker.outcomes = mock.MagicMock(**{"__contains__.return_value": True, "pop.return_value": 0.25})
        replacements = {"http://127.0.0.1:9973": server.url, "logs/policy.pt": str(BUNDLED_POLICY), "go2": CONTRACT}
        scores = server.get(f"/jobs/{run_examples(page, replacements)[-1]['task_id']}")["scores"]
    assert capsys.readouterr().out == f"{scores}\n"
    assert scores["benchmark"] == 0.25


def check_terrains(page, request):
    write_yaml_example(page, "kerbs.yaml")
    write_yaml_example(page, "lab_floor.yaml", index=2)
    namespace = run_examples(page)[-1]
    assert namespace["level"] >= 1
    assert namespace["suite"].materials[1].name == "lab_floor"


def check_training(page, request):
    assert run_examples(page)[-1]["result"].scores["flat"] > 0.4
    assert Path("my_result/results.json").exists()
    hook_example, brax_example = read_code_blocks(page, "py")  # tests/hooks runs the hooks in real trainers
    with mock.patch("mjx_gauge.hooks.RslRlHook", autospec=True) as hook:
        exec(hook_example, {"mjx_gauge": mjx_gauge, "runner": None})
    assert load_contract(hook.call_args.args[1]).observation_width == 48
    pytest.importorskip("tensorboardX")

    def train(*_, policy_params_fn):
        policy_params_fn.results.update({step: mock.Mock(benchmark=score) for step, score in [(1, 0.6), (2, 0.4)]})

    exec(brax_example, namespace := {"ppo": mock.Mock(train=train)})
    assert namespace["best_step"] == 1
