"""ATen operations that have no graph form, and so are evaluated only on weights and other constants."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mjx_gauge.policy.network.limits import charge_array, charge_work
from mjx_gauge.policy.network.symbolic import SymbolicArray, make_constant, make_unsupported


def import_scipy_function(path: str) -> Callable[..., Any]:
    """Return the SciPy function at `path`, such as "linalg.expm". Its module is imported at the first call."""
    module, name = path.rsplit(".", 1)
    return lambda *args, **kwargs: getattr(importlib.import_module(f"scipy.{module}"), name)(*args, **kwargs)


def fold_constants(function: Callable[..., Any], is_matrix_function: bool = False) -> Callable[..., Any]:
    """Return an operator that calls `function` with each tensor as a NumPy array, floats in double precision."""

    def to_array(operand: Any) -> Any:
        if isinstance(operand, list):
            return type(operand)(map(to_array, operand))
        if not isinstance(operand, SymbolicArray):
            return operand
        array = operand.get_constant()
        charge_array(array.shape)
        charge_work(array.size * (max(array.shape[-2:], default=1) if is_matrix_function else 20) // 100)
        return array.astype(np.promote_types(array.dtype, np.float64)) if operand.kind in "fc" else array

    def evaluate(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):
            result = function(*map(to_array, args), **{key: to_array(value) for key, value in kwargs.items()})
        return _make_constants(result)

    return evaluate


def _make_constants(result: Any) -> Any:
    """None stands for an output that is not computed."""
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)(map(_make_constants, result))
    return make_unsupported("an output that only training reads", 0.0) if result is None else make_constant(result)


def _create_special_function(name: str, scipy_name: str) -> Callable[[SymbolicArray], SymbolicArray]:
    """On a variable the function has no conversion. Its shape still tells the network's outputs apart."""
    evaluate = fold_constants(import_scipy_function(f"special.{scipy_name}"))
    return lambda x: evaluate(x) if x.is_constant else make_unsupported(f"aten::{name}", x.cast("f").sample)


def _create_window(*coefficients: float) -> Callable[..., np.ndarray]:
    """Return a sum of cosines with alternating signs. Without `coefficients`, it is Bartlett's triangle."""

    def compute_window(length: int, periodic: bool = True, *overrides: float) -> np.ndarray:
        charge_array([length])
        phase = np.arange(length) / max(length - (not periodic), 1)
        factors = (*overrides, *coefficients[len(overrides) :])
        window = sum((-1) ** k * factor * np.cos(2 * math.pi * k * phase) for k, factor in enumerate(factors))
        return np.ones(1) if length == 1 else np.asarray(window) if coefficients else 1 - np.abs(2 * phase - 1)

    return compute_window


def _make_kaiser_window(length: int, periodic: bool = True, beta: float = 12.0) -> np.ndarray:
    charge_array([length])
    return np.kaiser(length + (periodic and length > 1), beta)[:length]


def _make_vandermonde(x: np.ndarray, count: int | None = None, increasing: bool = False) -> np.ndarray:
    count = x.shape[-1] if count is None else count
    charge_array([x.size, count])
    return np.vander(x.ravel(), count, increasing).reshape(*x.shape, count)


def _compute_multivariate_log_gamma(x: np.ndarray, order: int) -> np.ndarray:
    charge_array([x.size, order])
    terms = import_scipy_function("special.gammaln")(x[..., None] - np.arange(order) / 2)
    return terms.sum(-1) + order * (order - 1) / 4 * math.log(math.pi)


def _evaluate_polynomial(first: Callable[..., Any], recur: Callable[..., Any], x: Any, degree: Any) -> np.ndarray:
    """A negative `degree` gives 0."""
    degree, previous, current = np.trunc(degree), 1.0, first(x)
    result = np.where(degree == 0, 1.0, np.zeros_like(current))
    for k in range(1, int(degree.max()) + 1):
        charge_work(20, result.size)
        result = np.where(degree == k, current, result)
        previous, current = current, recur(k, x, current, previous)
    return result


def fold_elementwise(function: Callable[..., Any]) -> Callable[..., SymbolicArray]:
    """Return an operator that applies `function` to constants, with broadcasting."""

    def apply(*operands: Any, **options: Any) -> np.ndarray:
        charge_array(np.broadcast_shapes(*map(np.shape, operands)))
        return function(*operands, **options)

    return fold_constants(apply)


_OTHER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "hann_window": _create_window(0.5, 0.5),
    "hamming_window": _create_window(0.54, 0.46),
    "blackman_window": _create_window(0.42, 0.5, 0.08),
    "bartlett_window": _create_window(),
    "kaiser_window": _make_kaiser_window,
    "vander": _make_vandermonde,
    "linalg_vander": lambda x, N=None: _make_vandermonde(x, N, increasing=True),
    "logcumsumexp": lambda x, dim: np.logaddexp.accumulate(x, axis=dim),
    "frexp": np.frexp,
    **dict.fromkeys(("mvlgamma", "multigammaln"), _compute_multivariate_log_gamma),
    "airy_ai": lambda x: import_scipy_function("special.airy")(x)[0],
    "spherical_bessel_j0": lambda x: np.sinc(x / math.pi),
    "trace": np.trace,
}
_SPECIAL_FUNCTIONS = {
    **{name: name for name in ("gammaln", "digamma", "psi", "entr", "erfinv", "erfcx", "ndtri", "log_ndtr")},
    **{name: name for name in ("i0", "i0e", "i1", "i1e")},
    **{f"bessel_{name}": name for name in ("j0", "j1", "y0", "y1")},
    **{f"modified_bessel_{name}": name for name in ("i0", "i1", "k0", "k1")},
    **{f"scaled_modified_bessel_{name}": f"{name}e" for name in ("k0", "k1")},
    "lgamma": "gammaln",
}
_BINARY_SPECIAL_FUNCTIONS = ("gammainc", "gammaincc", "polygamma", "xlog1py", "zeta")
# The polynomial of degree 1, and that of degree k + 1 from those of degrees k and k - 1.
_POLYNOMIALS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    **{
        f"chebyshev_polynomial_{kind}": (np.poly1d(first), lambda k, x, p, q: 2 * x * p - q)
        for kind, first in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items()
    },
    **{
        f"shifted_chebyshev_polynomial_{kind}": (np.poly1d(first), lambda k, x, p, q: (4 * x - 2) * p - q)
        for kind, first in {"t": (2, -1), "u": (4, -2), "v": (4, -3), "w": (4, -1)}.items()
    },
    "hermite_polynomial_h": (lambda x: 2 * x, lambda k, x, p, q: 2 * (x * p - k * q)),
    "hermite_polynomial_he": (lambda x: x, lambda k, x, p, q: x * p - k * q),
    "laguerre_polynomial_l": (lambda x: 1 - x, lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)),
    "legendre_polynomial_p": (lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)),
}

CONSTANT_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: fold_constants(function) for name, function in _OTHER_FUNCTIONS.items()},
    **{name: _create_special_function(name, scipy_name) for name, scipy_name in _SPECIAL_FUNCTIONS.items()},
    **{name: fold_elementwise(import_scipy_function(f"special.{name}")) for name in _BINARY_SPECIAL_FUNCTIONS},
    **{name: fold_elementwise(functools.partial(_evaluate_polynomial, *rules)) for name, rules in _POLYNOMIALS.items()},
    "nextafter": fold_elementwise(lambda a, b: np.nextafter(np.float32(a), np.float32(b))),
    **{name: fold_elementwise(getattr(np, name)) for name in ("gcd", "lcm", "copysign", "logaddexp2", "signbit")},
    **dict.fromkeys(("__lshift__", "bitwise_left_shift"), fold_elementwise(np.left_shift)),
    **dict.fromkeys(("__rshift__", "bitwise_right_shift"), fold_elementwise(np.right_shift)),
}
CONSTANT_OPERATORS |= {"igamma": CONSTANT_OPERATORS["gammainc"], "igammac": CONSTANT_OPERATORS["gammaincc"]}
