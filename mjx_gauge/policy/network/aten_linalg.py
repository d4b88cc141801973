"""ATen's matrix functions and factorisations. Except for powers, they are evaluated only on constants."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mjx_gauge.policy.network import layers
from mjx_gauge.policy.network.aten_constants import fold_constants, import_scipy_function
from mjx_gauge.policy.network.limits import charge_array, charge_work
from mjx_gauge.policy.network.symbolic import SymbolicArray, make_constant

_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
# Bit n negates a vector in pattern n. Any product of an odd number of vectors, or of two, changes in some pattern.
_SIGN_CODES = (1, 2, 4, 8, 7, 11, 13, 14)
_SIGN_PATTERN: contextvars.ContextVar[int | None] = contextvars.ContextVar("sign_pattern", default=None)


@contextlib.contextmanager
def vary_vector_signs(pattern: int) -> Iterator[None]:
    """Negate some eigenvectors and singular vectors, by `pattern`, from 0 to 3.

    Their signs differ between LAPACK builds, so an action that depends on them would not be torch's.
    """
    token = _SIGN_PATTERN.set(pattern)
    try:
        yield
    finally:
        _SIGN_PATTERN.reset(token)


def _apply_sign_pattern(vectors: np.ndarray) -> np.ndarray:
    """`vectors` is (..., size, count). The sign of a complex vector is any phase."""
    if (pattern := _SIGN_PATTERN.get()) is None:
        return vectors
    is_changed = np.resize(_SIGN_CODES, vectors.shape[-1]) >> pattern & 1
    return np.where(is_changed, vectors * (np.exp(2j) if np.iscomplexobj(vectors) else -1), vectors)


def _conjugate_transpose(x: np.ndarray) -> np.ndarray:
    return x.mT.conj()


def _compute_svd(x: np.ndarray, full_matrices: bool = True, driver: Any = None) -> tuple:
    charge_array([*x.shape[:-2], *[max(x.shape[-2:]) if full_matrices else 1] * 2])
    left, values, right = np.linalg.svd(x, full_matrices)
    return _apply_sign_pattern(left), values, _conjugate_transpose(_apply_sign_pattern(_conjugate_transpose(right)))


def _compute_legacy_svd(x: np.ndarray, some: bool = True, compute_uv: bool = True) -> tuple:
    left, values, right = _compute_svd(x, not (some and compute_uv))
    return left * compute_uv, values, _conjugate_transpose(right) * compute_uv


def _compute_eigenvectors(x: np.ndarray, triangle: Any = "L") -> tuple:
    values, vectors = np.linalg.eigh(x, triangle)
    return values, _apply_sign_pattern(vectors)


def _compute_general_eigenvectors(x: np.ndarray) -> tuple:
    values, vectors = np.linalg.eig(x)
    if _SIGN_PATTERN.get() is not None:  # their order is arbitrary too
        values, vectors = np.roll(values, 1, -1), np.roll(vectors, 1, -1)
    return values.astype(complex), _apply_sign_pattern(vectors if vectors.imag.any() else vectors.real).astype(complex)


def _compute_qr(x: np.ndarray, mode: Any = "reduced") -> tuple:
    charge_array([*x.shape[:-1], x.shape[-2] if mode == "complete" else 1])
    return (np.zeros(0), np.linalg.qr(x, "r")) if mode == "r" else tuple(np.linalg.qr(x, mode))


def _find_reflectors(x: np.ndarray) -> tuple:
    reflectors, factors = np.linalg.qr(x, "raw")
    return reflectors.mT, factors


def _multiply_reflectors(reflectors: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the square, orthogonal matrix of a QR factorisation in LAPACK's packed form."""
    vectors = np.tril(reflectors, -1) + np.eye(*reflectors.shape[-2:])
    shape = (*np.broadcast_shapes(vectors.shape[:-2], factors.shape[:-1]), *[vectors.shape[-2]] * 2)
    charge_array(shape)
    charge_work(factors.shape[-1] * (10 + math.prod(shape) // 100))
    product = np.eye(shape[-1])
    for k in range(factors.shape[-1]):
        vector = vectors[..., k, None]
        product = product - (product @ vector) * _conjugate_transpose(vector) * factors[..., k, None, None]
    return product


def _apply_reflectors(
    reflectors: np.ndarray, factors: np.ndarray, x: np.ndarray, left: bool = True, transpose: bool = False
) -> np.ndarray:
    product = _multiply_reflectors(reflectors, factors)
    product = _conjugate_transpose(product) if transpose else product
    return _multiply(product, x) if left else _multiply(x, product)


def _call_lapack(name: str, signature: str, *matrices: np.ndarray, **options: Any) -> tuple:
    """Call a routine for each matrix of a batch. `signature` is as for `np.vectorize`."""
    batch_shape = np.broadcast_shapes(*(x.shape[:-2] for x in matrices))
    charge_array([*batch_shape, max(math.prod(x.shape[-2:]) for x in matrices)])
    charge_work(20 * math.prod(batch_shape))
    routine = functools.partial(import_scipy_function("linalg.get_lapack_funcs")(name, matrices[:1]), **options)
    return np.vectorize(routine, signature=signature)(*matrices)


def _factor_lu(x: np.ndarray, pivot: bool = True, check_errors: bool = False) -> tuple:
    """Return L and U in one matrix, the row that each step exchanges, from 1, and LAPACK's status."""
    if not pivot:
        raise NotImplementedError("without pivoting")
    packed, pivots, status = _call_lapack("getrf", "(m,n)->(m,n),(k),()", x)
    return packed, pivots + 1, status


def _unpack_lu(packed: np.ndarray, pivots: np.ndarray, *_: bool) -> tuple:
    """Return P, L and U."""
    *batch_shape, row_count, _ = packed.shape
    rank = min(packed.shape[-2:])
    charge_array([*batch_shape, row_count, row_count])
    charge_work(5 * pivots.size)
    permutation = np.tile(np.eye(row_count, dtype=packed.dtype), (*batch_shape, 1, 1))
    for (*batch, k), pivot in np.ndenumerate(pivots - 1):
        permutation[*batch, :, [k, pivot]] = permutation[*batch, :, [pivot, k]]
    return permutation, np.tril(packed[..., :rank], -1) + np.eye(row_count, rank), np.triu(packed[..., :rank, :])


def _solve_lu(packed: np.ndarray, pivots: np.ndarray, b: np.ndarray, left: bool = True, adjoint: bool = False) -> Any:
    permutation, lower, upper = _unpack_lu(packed, pivots)
    a = permutation @ lower @ upper
    return _solve(_conjugate_transpose(a) if adjoint else a, b, left)


def _multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """As `a @ b`, within the limits."""
    return layers.matmul(make_constant(a), make_constant(b)).sample


def _solve(a: np.ndarray, b: np.ndarray, left: bool = True) -> np.ndarray:
    charge_array([*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), max(a.shape[-1], b.shape[-2]), b.shape[-1]])
    return np.linalg.solve(a, b) if left else np.linalg.solve(a.mT, b.mT).mT


def _is_vector(a: np.ndarray, b: np.ndarray) -> bool:
    """Return whether torch takes the right-hand side `b` as one vector for each matrix of `a`."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def _solve_any(a: np.ndarray, b: np.ndarray, left: bool = True) -> np.ndarray:
    return _solve(a, b[..., None], left)[..., 0] if _is_vector(a, b) else _solve(a, b, left)


def _solve_triangular(
    a: np.ndarray, b: np.ndarray, upper: bool, left: bool = True, unitriangular: bool = False
) -> np.ndarray:
    triangle = np.triu(a) if upper else np.tril(a)
    return _solve(np.where(np.eye(a.shape[-1]) * unitriangular, 1, triangle), b, left)


def _solve_legacy_triangular(
    b: np.ndarray, a: np.ndarray, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple:
    solution = _solve_triangular(a.mT if transpose else a, b, upper != transpose, True, unitriangular)
    return solution, np.broadcast_to(a, (*solution.shape[:-1], a.shape[-1]))


def _truncate_svd(x: np.ndarray, hermitian: bool, atol: Any, rtol: Any) -> tuple:
    """Return the reduced SVD, with 0 for the singular values under either tolerance."""
    left, values, right = np.linalg.svd(x, full_matrices=False, hermitian=hermitian)
    atol = np.broadcast_to(0 if atol is None else atol, x.shape[:-2])
    rtol = np.where(atol > 0, 0, _FLOAT32_EPSILON * max(x.shape[-2:])) if rtol is None else rtol
    threshold = np.maximum(atol, np.broadcast_to(rtol, atol.shape) * values[..., 0])
    return left, values * (values > threshold[..., None]), right


def _compute_pseudoinverse(
    x: np.ndarray, rcond: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None
) -> np.ndarray:
    left, values, right = _truncate_svd(x, hermitian, atol, rcond if rtol is None else rtol)
    return _conjugate_transpose(right) * np.where(values > 0, 1 / values, 0)[..., None, :] @ _conjugate_transpose(left)


def _compute_rank(x: np.ndarray, tol: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None) -> Any:
    return np.count_nonzero(_truncate_svd(x, hermitian, tol if atol is None else atol, rtol)[1], axis=-1)


def _solve_least_squares(a: np.ndarray, b: np.ndarray, rcond: Any = None, driver: Any = None) -> tuple:
    """Return the solution, residuals, rank and singular values. Those that LAPACK's `driver` lacks are empty."""
    is_vector, has_values = _is_vector(a, b), driver in ("gelsd", "gelss")
    b, rank = b[..., None] if is_vector else b, _compute_rank(a, rtol=rcond)
    solution, empty = _multiply(_compute_pseudoinverse(a, rcond), b), np.zeros(0)
    has_residuals = (has_values or driver == "gels") and a.shape[-2] > a.shape[-1] == rank.min()
    return (
        solution[..., 0] if is_vector else solution,
        np.square(np.abs(a @ solution - b)).sum(-2) if has_residuals else empty,
        empty if driver == "gels" else rank,
        np.linalg.svdvals(a) if has_values else empty,
    )


def _get_symmetry(x: np.ndarray, hermitian: bool) -> str:
    """Return the letters that LAPACK's routines have for the kind of `x`."""
    return "he" if hermitian and np.iscomplexobj(x) else "sy"


def _factor_ldl(x: np.ndarray, hermitian: bool = False, check_errors: bool = False) -> tuple:
    packed, pivots, status = _call_lapack(f"{_get_symmetry(x, hermitian)}trf", "(n,n)->(n,n),(n),()", x, lower=True)
    return np.tril(packed), pivots, status


def _solve_ldl(packed: np.ndarray, pivots: np.ndarray, b: np.ndarray, hermitian: bool = False) -> np.ndarray:
    # LAPACK does not check the pivots. Each is a row from 1, and both rows of a 2 x 2 block have a negative one.
    is_open_block = np.cumsum(pivots < 0, -1) % 2 == 1
    is_valid = (pivots != 0) & (np.abs(pivots.astype(float)) <= pivots.shape[-1]) & ((pivots < 0) | ~is_open_block)
    if not is_valid.all() or is_open_block[..., -1].any():
        raise ValueError("the pivots are not those of an LDL factorisation")
    name = f"{_get_symmetry(packed, hermitian)}trs"
    return _call_lapack(name, "(n,n),(n,j),(n,k)->(n,k),()", packed, pivots[..., None], b, lower=True)[0]


def _compute_polar_factors(x: np.ndarray) -> tuple:
    left, values, right = np.linalg.svd(x, full_matrices=False)
    return left @ right, _multiply(_conjugate_transpose(right) * values[..., None, :], right)


def _compute_square_root(x: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(x)
    return vectors * np.sqrt(values.clip(0))[..., None, :] @ _conjugate_transpose(vectors)


def _add_status(function: Callable[..., Any], x: np.ndarray, *args: Any, **options: Any) -> tuple:
    """Return the result of `function` and LAPACK's status for each matrix. It raises unless that is 0."""
    options.pop("check_errors", None)
    return function(x, *args, **options), np.zeros(x.shape[:-2], int)


def _multiply_cholesky_factors(factor: np.ndarray, upper: bool = False) -> np.ndarray:
    lower = np.tril(_conjugate_transpose(factor) if upper else factor)
    return lower @ _conjugate_transpose(lower)


def _raise_matrix(x: SymbolicArray, exponent: int) -> SymbolicArray:
    charge_array(x.shape[-1:] * 2)
    x = LINALG_OPERATORS["inverse"](x) if exponent < 0 else x
    result = make_constant(np.eye(x.shape[-1])).cast(x.kind).broadcast(x.shape)
    for bit in f"{abs(exponent):b}":
        result = layers.matmul(result, result)
        result = layers.matmul(result, x) if bit == "1" else result
    return result


_MATRIX_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "inverse linalg_inv": np.linalg.inv,
    "det linalg_det": np.linalg.det,
    "slogdet linalg_slogdet": lambda x: tuple(np.linalg.slogdet(x)),
    "logdet": lambda x: np.log(np.linalg.slogdet(x).sign) + np.linalg.slogdet(x).logabsdet,
    "cholesky linalg_cholesky": lambda x, upper=False: np.linalg.cholesky(x, upper=upper),
    "cholesky_inverse": lambda *args: np.linalg.inv(_multiply_cholesky_factors(*args)),
    "cholesky_solve": lambda b, *args: _solve(_multiply_cholesky_factors(*args), b),
    "linalg_solve": _solve_any,
    "linalg_inv_ex": functools.partial(_add_status, np.linalg.inv),
    "linalg_cholesky_ex": functools.partial(_add_status, np.linalg.cholesky),
    "linalg_solve_ex": functools.partial(_add_status, _solve_any),
    "linalg_lstsq": _solve_least_squares,
    "linalg_ldl_factor_ex": _factor_ldl,
    "linalg_ldl_factor": lambda x, hermitian=False: _factor_ldl(x, hermitian)[:2],
    "linalg_ldl_solve": _solve_ldl,
    "linalg_tensorinv": np.linalg.tensorinv,
    "linalg_tensorsolve": np.linalg.tensorsolve,
    "linalg_lu_factor_ex _lu_with_info": _factor_lu,
    "linalg_lu_factor": lambda x, pivot=True: _factor_lu(x, pivot)[:2],
    "linalg_lu": lambda x, pivot=True: _unpack_lu(*_factor_lu(x, pivot)[:2]),
    "lu_unpack": _unpack_lu,
    "linalg_lu_solve": _solve_lu,
    "lu_solve": lambda b, packed, pivots: _solve_lu(packed, pivots, b),
    "triangular_solve": _solve_legacy_triangular,
    "linalg_solve_triangular": _solve_triangular,
    "linalg_pinv": _compute_pseudoinverse,
    "pinverse": lambda x, rcond=1e-15: _compute_pseudoinverse(x, rcond),
    "matrix_exp linalg_matrix_exp": import_scipy_function("linalg.expm"),
    "linalg_matrix_sqrth": _compute_square_root,
    "linalg_polar": _compute_polar_factors,
    "linalg_matrix_rank": _compute_rank,
    "geqrf": _find_reflectors,
    "orgqr linalg_householder_product": lambda x, factors: _multiply_reflectors(x, factors)[..., : x.shape[-1]],
    "ormqr": _apply_reflectors,
    "linalg_cond": lambda *args: np.linalg.cond(*args).real,
    "linalg_qr": _compute_qr,
    "qr": lambda x, some=True: _compute_qr(x, "reduced" if some else "complete"),
    "linalg_svd": _compute_svd,
    "svd": _compute_legacy_svd,
    "linalg_svdvals": lambda x, driver=None: np.linalg.svdvals(x),
    "linalg_eigh": _compute_eigenvectors,
    "linalg_eigvalsh": lambda x, triangle="L": np.linalg.eigvalsh(x, triangle),
    "linalg_eig": _compute_general_eigenvectors,
    "linalg_eigvals": lambda x: _compute_general_eigenvectors(x)[0],
}

LINALG_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: fold_constants(function, True) for names, function in _MATRIX_FUNCTIONS.items() for name in names.split()},
    **dict.fromkeys(("matrix_power", "linalg_matrix_power"), _raise_matrix),
}
