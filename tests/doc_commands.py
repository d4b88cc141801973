"""Runs the manual's shell examples to their end, with flags added that make each job small."""

import contextlib
import functools
import re
import shlex
import subprocess
from pathlib import Path
from unittest import mock

from mjx_gauge import Suite
from mjx_gauge.cli.main import main
from tests.doc_examples import read_code_blocks
from tests.remote.policy_host import host_policy
from tests.serve.server_process import Server

TOKEN = "a-token-for-the-examples"
# SIZE_FLAGS replace the values in an example. One of DEFAULT_FLAGS is added only if the example lacks it.
SIZE_FLAGS = {
    "stress": "--time-limit 0.2",
    "level": "--search-seeds 0 --time-limit 6",
    "run": "--goals target_pos_velocity --time-limit 0.2",
    "risks": "--checks stops",
    "worst-case": "--budget 100",
    "amp": "--episodes 1 --tasks heading",
    "replay": "--size 32x24",
    "calibrate": "--candidates 16",
    "emulate": "--duration 0.2",
}
DEFAULT_FLAGS = {
    "stress": ["--terrains flat", "--frictions 1", "--seeds 0"],
    "envelope": ["--frictions 1", "--seeds 0"],
    "export": ["--envelope my_result"],
} | {command: ["--seeds 0"] for command in ("level", "run", "risks", "amp")}


def read_command_lines(page):
    """Return the words of each `mjx-gauge`, `curl` and policy server line in the shell blocks of `page`."""
    pattern = r"^(?:\w+=\S+ )?((?:mjx-gauge|curl|python policy_server\.py) .+)"
    lines = re.findall(pattern, "".join(read_code_blocks(page, "sh")), re.M)
    return [shlex.split(line, comments=True) for line in lines]


class ExampleShell(contextlib.ExitStack):
    """Runs command lines in the working directory. Servers and emulators get free ports, and stop on exit.

    With `uses_bundled_policy`, the contract `go2` stands for contract.yaml. Otherwise the policies do not walk, and run
    on the `mujoco` engine, which builds no kernel for their contract.
    """

    def __init__(self, uses_bundled_policy):
        super().__init__()
        self._replacements = {"go2": "contract.yaml"} if uses_bundled_policy else {}
        self._replacements |= {"0.0.0.0": "127.0.0.1", "/shared/runs": "."}
        self._uses_bundled_policy, self._servers, self._emulator = uses_bundled_policy, [], None

    def run_line(self, words):
        """Run one line of `read_command_lines`, and assert that it succeeds."""
        program, *argv = (self._replacements.get(word, word) for word in words)
        if program == "python":
            self._replacements[f"http://127.0.0.1:{argv[1]}"] = self.enter_context(host_policy())
        elif program == "curl":
            self._run_curl(argv)
        else:
            self._run_command(argv + self._list_extra_flags(argv))

    def _list_extra_flags(self, argv):
        command, given = argv[0], {*argv, "--frictions"} if "--materials" in argv else argv
        flags = [SIZE_FLAGS.get(command, ""), *(x for x in DEFAULT_FLAGS.get(command, []) if x.split()[0] not in given)]
        if command == "stress" and (not self._uses_bundled_policy or "--robot" in argv):
            flags.append("--engine mujoco")
        if command == "export" and not self._uses_bundled_policy:
            flags.append("--skip-check")
        return " ".join(flags).split()

    def _run_command(self, argv):
        if argv[0] in ("emulate", "trial") or "--robot-ip" in argv:
            self._run_on_emulator_network(argv)
        elif argv[0] == "serve":
            self._start_server(argv, TOKEN if "--host" in argv else None)
        elif argv[0] == "play":
            _run_with_mock_window(argv)
        elif argv[0] == "stress":
            _run_with_one_goal(argv)
        else:
            assert main(argv) == 0

    def _start_server(self, argv, token):
        server = self.enter_context(Server(Path(f"server{len(self._servers)}").absolute(), *argv[1:], token=token))
        assert server.get("/jobs")["jobs"] == []
        self._servers.append(server)

    def _run_curl(self, argv):
        server = self._servers[0]
        argv = [word.replace("http://127.0.0.1:9973", server.url) for word in argv]
        subprocess.run(["curl", "--fail", "--noproxy", "*", *argv], check=True, capture_output=True)
        (job,) = server.get("/jobs")["jobs"]
        assert (job["experiment_name"], job["step"], job["error"]) == ("trot", 500, None)

    def _run_on_emulator_network(self, argv):
        from tests.hardware.emulator_process import RELAXED_FLAGS, EmulatorProcess, reserve_network

        if argv[:2] == ["emulate", "&"]:
            self._emulator = self.enter_context(EmulatorProcess(Path("emulator")))
        elif argv[0] == "emulate":
            with reserve_network() as network:
                assert main([*argv, "--domain", str(network.domain)]) == 0
        elif argv[0] == "trial":
            assert main([*argv, *self._emulator.network_flags, *RELAXED_FLAGS, "--episodes", "1", "--yes"]) == 0
        else:
            self._start_server([*argv, "--domain", self._emulator.network.domain], TOKEN)
            assert self._servers[-1].get("/robot")["pause_reason"]


def _run_with_mock_window(argv):
    window = mock.Mock()
    type(window).is_open = mock.PropertyMock(side_effect=[True, True, False])
    open_window = mock.Mock(return_value=contextlib.nullcontext(window))
    with mock.patch.multiple("mjx_gauge.cli.play", require_display=mock.Mock(), open_window=open_window):
        assert main(argv) == 0
    first_qpos, second_qpos = (call.args[0] for call in window.show.call_args_list)
    assert second_qpos[2] < first_qpos[2]  # it drops from the spawn


def _run_with_one_goal(argv):
    """`stress` has no flag for the goals. It joins no other host here; tests/gauge/test_distributed.py does that."""
    with (
        mock.patch("mjx_gauge.cli.flags.Suite", functools.partial(Suite, goals="target_pos_velocity")),
        mock.patch("jax.distributed.initialize"),
        mock.patch("jax.config.update") if "--coordinator" in argv else contextlib.nullcontext(),
    ):
        assert main(argv) == 0
