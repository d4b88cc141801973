"""Fits parameters to windows: a random search, then least squares, then an estimate of what the data determine."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from mjx_gauge.calibration.leg_simulation import LegSimulator
from mjx_gauge.calibration.parameters import Layout, Parameters
from mjx_gauge.calibration.windows import Windows
from mjx_gauge.errors import InputError
from mjx_gauge.world.model_settings import PHYSICS_DT

_DIFFERENCE_STEP = 0.01  # of a parameter's scale
_MAX_EVALUATIONS = 20  # of one least-squares stage
_MAX_STAGES = 8
_OUTLIER_RATIO = 2.0  # of a window's RMS error to the median window's, at which its residuals are halved
# A fit whose systematic mean squared error is larger by this fraction, 2 % in RMS, counts as equally good.
# That is the 95 % bound for a hundred independent errors.
_INDIFFERENCE = 0.04
_MIN_DEVIATION = 0.005  # [rad] of a joint's position in a window, for it to count as moving
_MIN_ERROR = 1e-4  # [rad] about an encoder's step; smaller errors are not significant


class Fit(NamedTuple):
    """Elements are in the order of `Layout.labels`."""

    values: np.ndarray  # (elements,)
    ranges: np.ndarray  # (elements, 2) how far each can move, with the others refitted, for an equally good fit
    correlation: np.ndarray  # (elements, elements) of those moves


def search_candidates(simulator: LegSimulator, layout: Layout, windows: Windows, count: int) -> Parameters:
    """Simulate one batch of quasi-random candidates around the robot's values.

    Args:
        simulator: Of the robot.
        layout: Which joints share their parameters.
        windows: The data to fit.
        count: The number of candidates.

    Returns:
        The candidate with the lowest error.
    """
    nominal, scale = layout.pack(Parameters.from_robot(layout.robot)), layout.get_setting("scale")
    low, high = np.maximum(nominal - 2 * scale, layout.get_setting("low")), nominal + 2 * scale
    high[-1] = layout.get_setting("high")[-1]  # any latency
    fractions = stats.qmc.Halton(len(nominal), rng=0).random(count)
    fractions = np.where(low == 0, fractions**2, fractions)  # small values are the more likely
    candidates = np.vstack([nominal, (low + fractions * (high - low))[1:]])
    # The root limits the influence of a window that no candidate fits.
    costs = np.sqrt(simulator.compute_costs(layout.unpack(candidates), windows)).sum(axis=1)
    return layout.unpack(candidates[np.argmin(np.nan_to_num(costs, nan=np.inf))])


def refine_fit(
    simulator: LegSimulator,
    layout: Layout,
    windows: Windows,
    start: Parameters,
    prior: Parameters,
    rejects_outliers: bool,
    progress: Callable[[float], None],
) -> Fit:
    """Minimise the squared error, with a weak prior that keeps an undetermined parameter near `prior`.

    Args:
        simulator: Of the robot.
        layout: Which joints share their parameters.
        windows: The data to fit.
        start: The first iterate.
        prior: The values to prefer among those that fit equally well.
        rejects_outliers: Whether to discount the windows that fit far worse than most, where a leg touched something.
        progress: Is called with the fraction done.

    Returns:
        The fit. Its latency is a whole number of physics steps, as the engines apply it.
    """
    problem = _Problem(simulator, layout, windows, prior)
    values = layout.pack(start)
    for stage in range(_MAX_STAGES):
        progress(stage / _MAX_STAGES)
        if rejects_outliers:
            problem.reweight_windows(values)
        # Moving a parameter by its scale costs the tolerance, of which the first stage has no estimate.
        prior_weight = problem.compute_tolerance(values) * (1 if stage else 1e-3)
        previous, values = values, problem.minimise(values, prior_weight)
        if stage and np.abs((values - previous) / problem.scale).max() < _DIFFERENCE_STEP:
            break
    tolerance = problem.compute_tolerance(values)
    values[-1] = round(values[-1] / PHYSICS_DT) * PHYSICS_DT
    values = problem.minimise(values, tolerance, fits_latency=False)

    residuals, jacobian = (array / np.sqrt(tolerance) for array in problem.linearise(values))
    bounds = np.column_stack([problem.low - values, problem.high - values]) / problem.scale[:, None]
    prior_offset = (values - problem.nominal) / problem.scale
    offsets, correlation = _compute_ranges(jacobian.T @ jacobian, 2 * residuals @ jacobian, prior_offset, bounds)
    ranges = values[:, None] + offsets * problem.scale[:, None]
    # Friction holds a still joint anywhere in a band, so a fit to it follows the noise and its slopes mislead.
    is_still = _find_still_elements(layout, windows)
    values[is_still], ranges[is_still] = problem.nominal[is_still], (-np.inf, np.inf)
    correlation[is_still] = correlation[:, is_still] = 0
    return Fit(values, np.clip(ranges, problem.low[:, None], problem.high[:, None]), correlation)


def _find_still_elements(layout: Layout, windows: Windows) -> np.ndarray:
    """Return (elements,) whether no joint of the element's group moves in any window."""
    deviations = np.std(windows.measured, axis=1, where=windows.sample_row[..., None] >= 0)
    motion = np.zeros((layout.robot.foot_count, deviations.shape[1]))
    np.maximum.at(motion, windows.leg, deviations)
    is_still = motion.reshape(-1, layout.group_count).max(axis=0) < _MIN_DEVIATION
    return np.append(np.tile(is_still, len(Parameters._fields) - 1), False)


def _compute_ranges(
    curvature: np.ndarray, slope: np.ndarray, prior_offset: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find how far each element can move until the cost rises by 1. Only the other elements have their prior.

    Args:
        curvature: (n, n) for a move x, the data's cost rises by x' curvature x + slope' x.
        slope: (n,).
        prior_offset: (n,) the prior's cost is the squared norm of x + prior_offset.
        bounds: (n, 2) on x.

    Returns:
        The extents (n, 2), and the elements' correlation (n, n).
    """
    eye = np.eye(len(slope))
    covariance = np.linalg.inv(curvature + eye)
    deviation = np.sqrt(np.diagonal(covariance))  # as the unit of x, it conditions the problem

    def find_extreme(direction: np.ndarray) -> float:
        has_prior = direction == 0
        quadratic = (curvature + eye * has_prior) * np.outer(deviation, deviation)
        linear = (slope + 2 * prior_offset * has_prior) * deviation
        constraint = {
            "type": "ineq",
            "fun": lambda x: 1 - x @ quadratic @ x - linear @ x,
            "jac": lambda x: -2 * quadratic @ x - linear,
        }
        options = {"method": "SLSQP", "bounds": bounds / deviation[:, None], "constraints": constraint, "jac": True}
        result = optimize.minimize(lambda x: (-direction @ x, -direction), 0 * slope, **options)
        return max(-result.fun, 0) if np.isfinite(result.fun) else np.inf

    extents = [[-find_extreme(-axis), find_extreme(axis)] for axis in eye]
    return np.array(extents) * deviation[:, None], covariance / np.outer(deviation, deviation)


class _Problem:
    """Residuals are divided by the root of their number, and parameters by their scale."""

    def __init__(self, simulator: LegSimulator, layout: Layout, windows: Windows, prior: Parameters) -> None:
        self.simulator, self.layout, self.windows = simulator, layout, windows
        self.scale, self.low, self.high = map(layout.get_setting, ("scale", "low", "high"))
        self.nominal = layout.pack(prior)
        self.high[:-1] = np.maximum(self.high, 2 * self.nominal)[:-1]  # the latency's bound is fixed
        self.has_sample = windows.sample_row >= 0  # (windows, chunks)
        self.sample_window = np.nonzero(self.has_sample)[0]
        self.weights = np.ones(len(windows.leg))  # on each window's residuals
        # Legs are independent, so one candidate perturbs the corresponding joint of every leg.
        joint_count, indices = windows.joint_pos.shape[1], np.arange(len(self.scale))
        self.direction = indices // layout.group_count * joint_count + indices % joint_count
        element_leg = indices % layout.group_count // joint_count
        self.affects_sample = element_leg[:, None] == windows.leg[self.sample_window]  # (elements, samples)
        self.affects_sample |= not layout.per_joint
        self.affects_sample[-1] = True  # all legs share the latency
        self._cached_values, self._cached_errors = np.zeros(0), np.zeros(0)

    def minimise(self, values: np.ndarray, prior_weight: float, fits_latency: bool = True) -> np.ndarray:
        count = len(values) - (not fits_latency)
        scale, prior = self.scale[:count], np.sqrt(prior_weight) * np.eye(count)
        # Residuals relative to the initial error make the solver's tolerances relative too.
        norm = max(float(np.linalg.norm(self.linearise(values)[0])), _MIN_ERROR)

        def to_values(x: np.ndarray) -> np.ndarray:
            return np.append(x * scale, values[count:])

        def compute_residuals(x: np.ndarray) -> np.ndarray:
            return np.append(self.linearise(to_values(x))[0], prior @ (x - self.nominal[:count] / scale)) / norm

        def compute_jacobian(x: np.ndarray) -> np.ndarray:
            return np.vstack([self.linearise(to_values(x))[1][:, :count], prior]) / norm

        bounds = self.low[:count] / scale, self.high[:count] / scale
        start = np.clip(values[:count] / scale, *bounds)
        options = {"ftol": 1e-3, "xtol": 1e-4, "max_nfev": _MAX_EVALUATIONS}
        return to_values(optimize.least_squares(compute_residuals, start, compute_jacobian, bounds, **options).x)

    def linearise(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the residuals (residuals,) and their Jacobian (residuals, elements), by central differences."""
        errors = self._weight_errors(self._simulate(values))
        errors /= np.sqrt(errors[0].size)
        slopes = ((errors[2::2] - errors[1::2]) / (2 * _DIFFERENCE_STEP))[self.direction]
        slopes *= self.affects_sample[..., None]
        return errors[0].ravel(), slopes.reshape(len(values), -1).T

    def reweight_windows(self, values: np.ndarray) -> None:
        """One step of iteratively reweighted least squares, for the Geman-McClure loss of each window's RMS error."""
        mean_square = np.sum(self._simulate(values)[0] ** 2, axis=(1, 2)) / self.has_sample.sum(axis=1)
        self.weights = 1 / (1 + mean_square / max(np.median(mean_square), _MIN_ERROR**2) / _OUTLIER_RATIO**2)

    def compute_tolerance(self, values: np.ndarray) -> float:
        """Return the rise in mean squared error [rad^2] that is not statistically significant.

        White noise averages out, and gives the usual 95 % bound. The error of the model itself, which is correlated
        from one sample to the next, does not.
        """
        errors = self._weight_errors(self._simulate(values)[:1])[0]
        systematic = max(float(np.mean(errors[1:] * errors[:-1])), _MIN_ERROR**2)
        return _INDIFFERENCE * systematic + 4 * float(np.mean(errors**2)) / errors.size

    def _weight_errors(self, errors: np.ndarray) -> np.ndarray:
        """Convert (candidates, windows, chunks, joints) to (candidates, samples, joints)."""
        return errors[:, self.has_sample] * self.weights[self.sample_window, None]

    def _simulate(self, values: np.ndarray) -> np.ndarray:
        """Return the errors of `values`, and then of a lower and a higher candidate for each direction."""
        if self._cached_values.shape != values.shape or not np.allclose(self._cached_values, values, 1e-9, 1e-11):
            step = _DIFFERENCE_STEP * self.scale
            lower = np.clip(values - step, self.low, self.high - 2 * step)
            is_moved = self.direction == np.arange(self.direction[-1] + 1)[:, None]
            pairs = np.stack([np.where(is_moved, lower, values), np.where(is_moved, lower + 2 * step, values)], axis=1)
            errors = self.simulator.compute_errors(self.layout.unpack(np.vstack([values, *pairs])), self.windows)
            if not self._cached_values.size and not (np.abs(errors[0]) < 10).all():
                raise InputError("The simulation of the log diverges. Check its gains, its units and --robot.")
            self._cached_values, self._cached_errors = values.copy(), np.clip(np.nan_to_num(errors, nan=10), -10, 10)
        return self._cached_errors
