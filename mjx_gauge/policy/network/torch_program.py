"""What the TorchScript and `torch.export` readers share: naming a network's outputs, and running it in NumPy."""

import abc
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.aten_dispatch import ExecutionError
from mjx_gauge.policy.network.aten_linalg import vary_vector_signs
from mjx_gauge.policy.network.graph import Graph, Weights
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.io_inference import IORoles, NamedValue, Program
from mjx_gauge.policy.network.limits import MAX_TOTAL_STEPS, LimitError, limit_work, reject_malformed
from mjx_gauge.policy.network.reference_runtime import Forward, SourceRuntime, create_numpy_runtime
from mjx_gauge.policy.network.symbolic import make_constant, make_placeholder, make_unsupported
from mjx_gauge.policy.network.torch_tensor import Storage, Tensor, UnknownValue, create_tensor, iterate_leaves

MAX_INPUTS = 64
MAX_INPUT_ELEMENTS = 2**20
MAX_NAME_LENGTH = 200  # of an input or output; the rest is ignored
MAX_OUTPUTS = 1024
VERIFICATION_STEPS = 4
VERIFICATION_TOLERANCE = 1e-3  # of the largest action; this looks for a wrong graph, not for rounding


def validate_inputs(shapes: Sequence[Sequence[int]]) -> None:
    """Reject input `shapes` beyond MAX_INPUTS or MAX_INPUT_ELEMENTS."""
    if len(shapes) > MAX_INPUTS:
        raise LimitError(f"The network has {len(shapes)} inputs; the limit is {MAX_INPUTS}.")
    if sum(map(math.prod, shapes)) > MAX_INPUT_ELEMENTS:
        raise LimitError(f"The network's inputs exceed the limit of {MAX_INPUT_ELEMENTS:,} numbers.")


class InterpretedReader(abc.ABC):
    """A reader of a file that holds a program. A subclass sets the attributes while it opens the file."""

    _format_name: str
    _trace_failure: str  # begins the message if a call on placeholders fails
    _options: ReadOptions
    _input_names: list[str]
    _zeros: list[np.ndarray]  # for each input
    _program: Program
    _roles: IORoles

    def convert(self) -> tuple[Graph, Weights]:
        """Return the graph and its weights, verified against the interpreter."""
        with self._guard_interpreter():
            graph, weights = self._program.build_graph(self._roles)
            _verify_graph(graph, weights, self.open_runtime())
        return graph, weights

    def open_runtime(self) -> SourceRuntime:
        """Return the reference for the conversion."""
        return self._create_runtime(self._zeros)

    @abc.abstractmethod
    def _forward(self, inputs: Sequence[Tensor]) -> Any:
        """Interpret one call of the program."""

    @abc.abstractmethod
    def _restore_initial_state(self) -> None:
        """Give the program's attributes and buffers their values at the start of an episode."""

    def _create_runtime(self, zeros: Sequence[np.ndarray]) -> SourceRuntime:
        """Return a runtime that is valid until the next is created: they share the program's state."""

        def start() -> Forward:
            self._restore_initial_state()
            return self._run_on_arrays

        return SourceRuntime(start, zeros, self._roles)

    def _list_outputs(self, result: Any) -> list[NamedValue]:
        """Return the tensors in what a network returns, named by their dictionary keys or else by position."""
        outputs: list[NamedValue] = []
        for path, leaf in iterate_leaves(result):
            if isinstance(leaf, Tensor):
                value = leaf.value
            elif isinstance(leaf, UnknownValue):
                # The first output is usually the action, so no later one may be chosen for its width.
                value = make_unsupported(leaf.reason, np.zeros(() if outputs else self._options.action_width or 1))
            else:
                continue
            name = path[-1][:MAX_NAME_LENGTH] if path and isinstance(path[-1], str) else f"output_{len(outputs)}"
            outputs.append(NamedValue(name, value))
        if len(outputs) > MAX_OUTPUTS:
            raise LimitError(f"The network has {len(outputs)} outputs; the limit is {MAX_OUTPUTS}.")
        return outputs

    def _run_on_placeholders(self) -> tuple[list[NamedValue], list[NamedValue]]:
        """Return a placeholder for each input, and the outputs of one call on them."""
        inputs = list(map(NamedValue, self._input_names, map(make_placeholder, self._zeros)))
        try:
            return inputs, self._list_outputs(self._forward([create_tensor(value) for _, value in inputs]))
        except ExecutionError as error:
            raise InputError(f"{self._trace_failure}: {error}") from error

    def _run_on_arrays(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self._guard_interpreter():
            result = self._forward([Tensor(Storage(make_constant(array), depends_on_input=True)) for array in inputs])
            return [output.value.sample for output in self._list_outputs(result)]

    @contextlib.contextmanager
    def _guard_interpreter(self) -> Iterator[None]:
        with reject_malformed(self._format_name), limit_work(MAX_TOTAL_STEPS):
            yield


def _verify_graph(graph: Graph, weights: Weights, reference: SourceRuntime) -> None:
    """Raise unless `graph` acts as the file's program does when it is interpreted step by step.

    A graph is traced from one step, so it misses aliasing between attributes that only arises on a later step.
    """
    runtime = create_numpy_runtime(graph, weights)
    observations = np.random.default_rng(0).standard_normal((VERIFICATION_STEPS, sum(graph.input_widths)), np.float32)
    for step, obs in enumerate(observations):
        action = runtime.step(obs)
        with vary_vector_signs(step):
            expected = reference.step(obs)
        tolerance = VERIFICATION_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
        if action.shape != expected.shape or not np.allclose(action, expected, rtol=0, atol=tolerance, equal_nan=True):
            raise InputError(
                "The module cannot be converted: its traced graph gives other actions than its code. Either two "
                "attributes come to share memory, or the action depends on the order of equal values in a sort, or "
                "on the arbitrary sign or order of eigenvectors or singular vectors: store those as a buffer."
            )
