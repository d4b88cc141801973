"""The interface of a stateful environment, and the spaces of its observations and actions."""

import abc
from typing import Any

import numpy as np

from mjx_gauge.closable import Closable
from mjx_gauge.errors import InputError


class Box:
    """Arrays of one shape between two bounds, each a number or an array.

    Args:
        low: The inclusive lower bound.
        high: The inclusive upper bound.
        shape: Of one array.
        dtype: Of one array.
        rows: The batch size of a VecEnv. `sample` returns such a batch, and `contains` also accepts one.
    """

    def __init__(self, low: Any, high: Any, shape: Any, dtype: Any = np.float32, *, rows: int | None = None) -> None:
        self.shape, self.dtype = tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype)
        self._batch_shape = self.shape if rows is None else (rows, *self.shape)
        self._rng: Any = np.random  # until `seed`, so that np.random.seed covers it
        try:
            self.low, self.high = (np.full(self.shape, bound, self.dtype) for bound in (low, high))
        except (ValueError, TypeError) as error:
            raise InputError(f"A Box's bounds should be numbers, or arrays that fit its shape {self.shape}.") from error
        if not (self.low <= self.high).all():
            raise InputError("A Box's low should be at most its high.")

    def seed(self, seed: int | None = None) -> None:
        """Make `sample` use a generator of its own, instead of NumPy's global one.

        Args:
            seed: By default it is seeded from entropy.
        """
        self._rng = np.random.default_rng(seed)

    def sample(self) -> np.ndarray:
        """Draw a value: uniform between two finite bounds, exponential from one, and normal with none."""
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        low, high = np.where(has_low, self.low, 0.0), np.where(has_high, self.high, 0.0)
        fraction, exponential = self._rng.random(self._batch_shape), self._rng.exponential(size=self._batch_shape)
        uniform = (
            low + fraction * (high - low) if self.dtype.kind == "f" else np.floor(low + fraction * (high - low + 1))
        )
        choices = [uniform, low + exponential, high - exponential]
        return self.clip(
            np.select([has_low & has_high, has_low, has_high], choices, self._rng.normal(size=self._batch_shape))
        )

    def contains(self, x: Any) -> bool:
        """Return whether `x` has the space's shape and lies within its bounds."""
        x = np.asarray(x)
        return x.shape in (self.shape, self._batch_shape) and bool(((self.low <= x) & (x <= self.high)).all())

    __contains__ = contains

    def clip(self, x: Any) -> np.ndarray:
        """Return `x` clipped to the bounds, in the space's dtype."""
        return np.clip(x, self.low, self.high).astype(self.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rng": None if self._rng is np.random else self._rng}  # a module cannot be copied

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _rng=state["_rng"] or np.random)

    def __repr__(self) -> str:
        return f"Box({self.low.min()}, {self.high.max()}, {self.shape}, {self.dtype})"


class BaseEnv(Closable, abc.ABC):
    """A subclass defines the two spaces, as attributes or properties, and `reset` and `step`."""

    observation_space: Box
    action_space: Box

    @abc.abstractmethod
    def reset(self) -> np.ndarray:
        """Begin an episode.

        Returns:
            Its first observation, in `observation_space`.
        """

    @abc.abstractmethod
    def step(self, action: Any) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        """Take one control step.

        Args:
            action: In `action_space`.

        Returns:
            The observation, the reward, whether the episode has ended, and an info dict.
        """

    def render(self) -> np.ndarray | None:
        """Draw the current state.

        Returns:
            (height, width, 3) uint8 RGB, or None if the environment cannot render.
        """
        return None
