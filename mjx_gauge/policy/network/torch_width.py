"""The width of a module that only slices its input, and so runs on a longer one than it was trained with."""

import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from mjx_gauge.policy.network.aten_dispatch import ExecutionError
from mjx_gauge.policy.network.graph import Shape
from mjx_gauge.policy.network.io_inference import is_vector
from mjx_gauge.policy.network.limits import charge_work
from mjx_gauge.policy.network.reference_runtime import SourceRuntime

_STEP_COUNT = 2  # so that a value which only reaches the next step's action counts as read


def find_narrowest_shapes(
    shapes: Sequence[Shape],
    observation_indices: Sequence[int],
    create_runtime: Callable[[Sequence[Shape]], SourceRuntime],
) -> list[Shape]:
    """Remove the elements of flat observation inputs that the actions do not depend on.

    Args:
        shapes: Of the inputs.
        observation_indices: The inputs that are observations.
        create_runtime: Creates the network's runtime for some input shapes.

    Returns:
        The inputs' shapes without those elements.
    """
    random = np.random.default_rng(0)
    observations = {i: random.uniform(-1, 1, (_STEP_COUNT, math.prod(shapes[i]))) for i in observation_indices}
    flat_indices = [i for i in observation_indices if is_vector(shapes[i]) and shapes[i][-1] > 1]

    def get_shapes(parts: dict[int, np.ndarray]) -> list[Shape]:
        return [(*shape[:-1], parts[i].shape[1]) if i in flat_indices else shape for i, shape in enumerate(shapes)]

    def compute_actions(parts: dict[int, np.ndarray]) -> list[list[float]] | None:
        charge_work(sum(part.size for part in parts.values()) // 64)
        with contextlib.suppress(ExecutionError):
            return create_runtime(get_shapes(parts)).run_episode(np.hstack(list(parts.values()))).tolist()
        return None

    expected = compute_actions(observations)
    if expected is None or expected[0] == expected[1]:  # a constant action does not reveal which inputs are read
        return list(shapes)
    for i in flat_indices:
        for index in reversed(range(observations[i].shape[1])):
            truncated = observations | {i: np.delete(observations[i], index, axis=1)}
            if (actual := compute_actions(truncated)) is None:  # for nearly every network, at the first try
                break
            if actual == expected:
                observations = truncated
    return get_shapes(observations)
