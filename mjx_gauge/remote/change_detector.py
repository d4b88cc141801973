"""Detect a policy server whose weights change during a job, by repeating a fixed probe request."""

import math
import time

import numpy as np

from mjx_gauge.remote.endpoint import PROBE_EPISODE_COUNT, Endpoint

SAMPLE_COUNT = 16  # replies for each probe observation, which give the variance of a stochastic policy
MAX_STANDARD_ERRORS = 7.5  # Student's t with 30 degrees of freedom exceeds it with a probability of 2e-8
RELATIVE_TOLERANCE = 0.01  # of the largest action; above the rounding of bfloat16, which can vary with the batch
MIN_INTERVAL = 2.0  # [s] between two probes during a run
MAX_TIME_FRACTION = 0.02  # of a run that probes may take
_OBSERVATION_STD = 0.1


class ChangeDetector:
    """Each probe is the first step of new episodes, so recurrent state and action chunks do not affect it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._next_time = endpoint, -math.inf
        self._baseline: np.ndarray | None = None

    def __call__(self, *, force: bool) -> None:
        """Send a probe if one is due or `force` is set. Raise PolicyServerError if it differs from the first."""
        if not force and time.monotonic() < self._next_time:
            return
        start_time = time.monotonic()
        samples = self._request_samples()
        self._next_time = start_time + max(MIN_INTERVAL, (time.monotonic() - start_time) / MAX_TIME_FRACTION)
        if self._baseline is None:
            self._baseline = samples
        elif difference := compute_significant_difference(self._baseline, samples):
            raise self._endpoint.make_error(
                f"changed during the job: its actions for a fixed observation moved by {difference:.2g}. "
                "Keep its weights and its normalisation statistics fixed until the job has ended"
            )

    def _request_samples(self) -> np.ndarray:
        """Return (SAMPLE_COUNT, PROBE_EPISODE_COUNT, action_width), from requests of the pre-flight's size."""
        endpoint = self._endpoint
        shape = PROBE_EPISODE_COUNT, endpoint.observation_width
        observations = np.random.default_rng(0).normal(0, _OBSERVATION_STD, shape).astype(np.float32)
        episodes = np.reshape(endpoint.reset(SAMPLE_COUNT * PROBE_EPISODE_COUNT), (SAMPLE_COUNT, -1))
        return np.array([endpoint.act(batch, observations) for batch in episodes.tolist()], np.float64)


def compute_significant_difference(baseline: np.ndarray, samples: np.ndarray) -> float:
    """Compare two sets of replies to the same observations.

    Args:
        baseline: (sample_count, ...) actions.
        samples: Later actions, of the same shape.

    Returns:
        The largest difference in an action's mean that neither noise nor rounding explains, or 0 if there is none.
    """
    with np.errstate(invalid="ignore"):  # an action that is not finite never counts
        difference = np.abs(samples.mean(axis=0) - baseline.mean(axis=0))
        standard_error = np.sqrt((baseline.var(axis=0, ddof=1) + samples.var(axis=0, ddof=1)) / len(samples))
    rounding_error = RELATIVE_TOLERANCE * np.abs(baseline).max(where=np.isfinite(baseline), initial=0)
    return float(difference.max(where=difference > MAX_STANDARD_ERRORS * standard_error + rounding_error, initial=0))
