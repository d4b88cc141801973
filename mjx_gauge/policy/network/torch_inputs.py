"""The inputs of a TorchScript module. The file does not store their shapes, so they are found by trial."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.aten_dispatch import ExecutionError
from mjx_gauge.policy.network.graph import Shape
from mjx_gauge.policy.network.io import NetworkIO, ReadOptions
from mjx_gauge.policy.network.io_inference import find_port_index, is_state_name, is_vector
from mjx_gauge.policy.network.limits import LimitError
from mjx_gauge.policy.network.torch_program import MAX_INPUT_ELEMENTS

MAX_WIDTH = 4096  # for a search; a contract may give any width
MAX_FRAMES = 64
MAX_TRIALS = 12_000
MAX_RECURRENT_LAYERS = 4
MAX_STORED_SIZES = 256  # distinct axis lengths of the weights, from which widths are guessed


def create_zeros(shapes: Sequence[Shape]) -> list[np.ndarray]:
    """Return a float32 input for each of `shapes`."""
    return [np.zeros(shape, np.float32) for shape in shapes]


def find_observation_indices(names: Sequence[str], io: NetworkIO | None) -> tuple[int, ...]:
    """Return the indices in `names` of the inputs that are observations, by their roles in `io` or by their names."""
    if io and io.observations:
        return tuple(i for port in io.observations if (i := find_port_index(port, names)) is not None)
    if io and io.state:
        state_indices = [find_port_index(port, names) for port, _ in io.state]
        return tuple(i for i in range(len(names)) if i not in state_indices)
    return tuple(i for i, name in enumerate(names) if i == 0 or not is_state_name(name))


def find_input_shapes(
    run_trial: Callable[[Sequence[Shape]], Sequence[Shape]],
    names: Sequence[str],
    stored_shapes: Sequence[Shape],
    options: ReadOptions,
) -> list[Shape]:
    """Find input shapes on which forward runs, preferring the expected widths.

    Args:
        run_trial: Returns the output shapes for input shapes, or raises `ExecutionError`.
        names: The names of forward's inputs.
        stored_shapes: The shapes of the module's tensors.
        options: The expected widths and the roles of the inputs, where the contract gives them.

    Returns:
        One shape for each of `names`.
    """
    observation_indices = find_observation_indices(names, options.io)
    sizes = list(dict.fromkeys(size for shape in stored_shapes for size in (*shape[1:2], *shape) if size > 1))
    del sizes[MAX_STORED_SIZES:]
    state_shapes: list[Shape] = [()]
    if len(observation_indices) < len(names):
        state_shapes = [(layer_count, 1, size) for layer_count in range(1, MAX_RECURRENT_LAYERS + 1) for size in sizes]
        state_shapes = [*((1, size) for size in sizes), *state_shapes, *((size,) for size in sizes)]
    problem = None
    candidates = _generate_candidates(len(observation_indices), options.input_widths, sizes)
    trials = ((shapes, state_shape) for shapes in candidates for state_shape in state_shapes)
    for shapes, state_shape in itertools.islice(trials, MAX_TRIALS):
        trial = [dict(zip(observation_indices, shapes, strict=True)).get(i, state_shape) for i in range(len(names))]
        if sum(map(math.prod, trial)) > MAX_INPUT_ELEMENTS:
            continue
        try:
            output_shapes = run_trial(trial)
        except LimitError as error:
            raise LimitError(f"{error}{problem or ''}") from error
        except ExecutionError as error:
            problem = problem or f" On {', '.join(str(list(s)) for s in trial)}: {error}"
        else:
            # A network that takes 45 numbers also runs on 6 x 45, and gives six actions.
            if any(map(is_vector, output_shapes)):
                return trial
    raise InputError(
        f"Found no input shapes on which forward({', '.join(names)}) gives one action.{problem or ''}\n"
        "If an input is recurrent state, say so in the contract: `network: {state: [[IN, OUT]]}`. "
        "An ONNX export stores the shapes."
    )


def _generate_candidates(count: int, hint: Sequence[int] | None, sizes: Sequence[int]) -> Iterator[Sequence[Shape]]:
    """Yield shapes for `count` observation inputs, likeliest first. Width 1 is omitted, since it always broadcasts."""

    def generate_layouts(widths: Sequence[int]) -> Iterator[Sequence[Shape]]:
        yield [(1, width) for width in widths]
        yield [(width,) for width in widths]
        frames = [
            [(1, width), *((1, *pair) for n in sizes if width % n == 0 for pair in ((width // n, n), (n, width // n)))]
            for width in widths
        ]
        yield from itertools.islice(itertools.product(*frames), 1, None)

    if hint and len(hint) == count and tuple(hint) != (1,):
        yield from generate_layouts(hint)
    # A layer often takes the observation concatenated with another layer's output.
    likely_widths = list(dict.fromkeys([*sizes, *(a - b for a in sizes for b in sizes if a - b > 1)]))
    for widths in itertools.product(sizes, repeat=count):
        yield from generate_layouts(widths)
    if hint and len(hint) == count > 1:
        for i, width in itertools.product(range(count), likely_widths):
            yield from generate_layouts([*hint[:i], width, *hint[i + 1 :]])
    if count == 1:
        yield from ([(1, width)] for width in dict.fromkeys([*likely_widths, *range(2, MAX_WIDTH + 1)]))
        for frames, size in itertools.product(range(2, MAX_FRAMES + 1), sizes):
            yield from ([(1, frames, size)], [(1, size, frames)])
        yield from ([(width,)] for width in range(2, MAX_WIDTH + 1))
    else:
        yield from ([(1, width) for width in widths] for widths in itertools.product(likely_widths, repeat=count))
