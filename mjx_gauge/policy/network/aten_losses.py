"""ATen's loss functions, which some networks compute in their forward pass. Each takes its arguments in order."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network.aten_constants import fold_constants
from mjx_gauge.policy.network.aten_math import MATH_OPERATORS
from mjx_gauge.policy.network.limits import charge_work
from mjx_gauge.policy.network.symbolic import SymbolicArray, as_symbolic, where

_MEAN = 1  # torch's code of a reduction; 0 is none, and 2 is the sum
_multiply_by_log, _compute_distance = MATH_OPERATORS["xlogy"], MATH_OPERATORS["pairwise_distance"]


def _reduce_loss(loss: SymbolicArray, reduction: int, weight: Any = None) -> SymbolicArray:
    loss = loss if weight is None else loss * weight
    return f.reduce("mean" if reduction == _MEAN else "sum", loss) if reduction else loss


def _compute_huber_loss(x: SymbolicArray, target: SymbolicArray, reduction: int = _MEAN, delta: float = 1.0) -> Any:
    error = f.absolute(x - target)
    return _reduce_loss(where(error < delta, error * error / 2, delta * (error - delta / 2)), reduction)


def _compute_smooth_l1_loss(x: SymbolicArray, target: SymbolicArray, reduction: int = _MEAN, beta: float = 1.0) -> Any:
    return (
        _compute_huber_loss(x, target, reduction, beta) / beta
        if beta
        else _reduce_loss(f.absolute(x - target), reduction)
    )


def _compute_divergence(
    x: SymbolicArray, target: SymbolicArray, reduction: int = _MEAN, log_target: bool = False
) -> Any:
    loss = f.exp(target) * (target - x) if log_target else _multiply_by_log(target, target) - target * x
    return _reduce_loss(loss, reduction)


def _compute_binary_cross_entropy(
    x: SymbolicArray, target: SymbolicArray, weight: Any = None, reduction: int = _MEAN
) -> SymbolicArray:
    log_true, log_false = (f.maximum(f.log(probability), -100) for probability in (x, 1 - x))  # torch's floor
    return _reduce_loss((target - 1) * log_false - target * log_true, reduction, weight)


def _compute_logit_cross_entropy(
    x: SymbolicArray, target: SymbolicArray, weight: Any = None, pos_weight: Any = None, reduction: int = _MEAN
) -> SymbolicArray:
    positive = target * f.softplus(-x) * (1 if pos_weight is None else pos_weight)
    return _reduce_loss(positive + (1 - target) * f.softplus(x), reduction, weight)


def _compute_poisson_loss(
    x: SymbolicArray, target: SymbolicArray, log_input: bool, full: bool, eps: float, reduction: int
) -> SymbolicArray:
    loss = f.exp(x) - target * x if log_input else x - target * f.log(x + eps)
    if full:  # Stirling's approximation of log(target!)
        loss += where(target > 1, target * f.log(target) - target + f.log(2 * math.pi * target) / 2, 0.0)
    return _reduce_loss(loss, reduction)


def _compute_hinge_loss(x: SymbolicArray, label: SymbolicArray, margin: float = 1.0, reduction: int = _MEAN) -> Any:
    loss = where(f.equal(label, -1), 0.0, x) + where(f.equal(label, 1), 0.0, f.relu(margin - x))
    return _reduce_loss(loss, reduction)


def _compute_cosine_loss(
    a: SymbolicArray, b: SymbolicArray, label: SymbolicArray, margin: float = 0.0, reduction: int = _MEAN
) -> SymbolicArray:
    product, a_squared, b_squared = (f.reduce("sum", terms, -1) for terms in (a * b, a * a, b * b))
    cosine = product / f.sqrt((a_squared + 1e-12) * (b_squared + 1e-12))
    return _reduce_loss(where(f.equal(label, 1), 1 - cosine, f.relu(cosine - margin)), reduction)


def _compute_triplet_loss(
    anchor: SymbolicArray,
    positive: SymbolicArray,
    negative: SymbolicArray,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = _MEAN,
) -> SymbolicArray:
    negative_distance = _compute_distance(anchor, negative, p, eps)
    if swap:
        negative_distance = f.minimum(negative_distance, _compute_distance(positive, negative, p, eps))
    return _reduce_loss(f.relu(margin + _compute_distance(anchor, positive, p, eps) - negative_distance), reduction)


def _compute_likelihood_loss(
    log_probability: SymbolicArray,
    target: SymbolicArray,
    weight: SymbolicArray | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> SymbolicArray:
    """`target` holds class indices, or a probability for each class."""
    axis = min(log_probability.ndim - 1, 1)
    class_shape = log_probability.shape[axis], *(1,) * (log_probability.ndim - axis - 1)
    class_weight = as_symbolic(1.0) if weight is None else weight.reshape(*class_shape)
    has_indices, is_counted = target.kind != "f", as_symbolic(1.0)
    if has_indices:
        indices = target.unsqueeze(axis)
        is_counted = f.not_equal(indices, ignore_index).cast("f")
        classes = as_symbolic(np.arange(class_shape[0]).reshape(class_shape))
        target = f.equal(indices, classes).cast("f")
    factor = (target * (1 - label_smoothing) + label_smoothing / class_shape[0]) * class_weight * is_counted
    loss = -f.reduce("sum", where(factor.cast("b"), factor * log_probability, 0.0), axis)
    if reduction == _MEAN and has_indices:
        return f.reduce("sum", loss) / f.reduce("sum", target * class_weight * is_counted)
    return _reduce_loss(loss, reduction)


def _compute_margin_loss(
    x: SymbolicArray, target: SymbolicArray, p: int = 1, margin: float = 1, weight: Any = None, reduction: int = _MEAN
) -> SymbolicArray:
    is_target = f.equal(target.reshape(*x.shape[:-1], 1), np.arange(x.shape[-1]))
    hinges = f.power(f.relu(margin - f.reduce("sum", x * is_target, -1, keepdims=True) + x), p)
    loss = f.reduce("mean", where(is_target, 0.0, hinges), -1)
    return _reduce_loss(loss, reduction, weight and f.reduce("sum", weight * is_target, -1))


def _compute_multilabel_margin_loss(x: SymbolicArray, target: SymbolicArray, reduction: int = _MEAN) -> SymbolicArray:
    """`target` lists the classes of each row, up to its first -1."""
    is_listed = MATH_OPERATORS["cumsum"](target < 0, -1) < 1
    is_target = f.equal(where(is_listed, target, -1).unsqueeze(-1), np.arange(x.shape[-1]))
    counts = f.reduce("sum", is_target, -2)
    hinges = f.relu(1 - x.unsqueeze(-1) + x.unsqueeze(-2)) * counts.unsqueeze(-1)
    return _reduce_loss(f.reduce("mean", f.reduce("sum", hinges, -2) * (counts < 1), -1), reduction)


def _compute_ctc_loss(
    log_probabilities: np.ndarray,
    targets: np.ndarray,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> np.ndarray:
    """`log_probabilities` is (time, batch, classes). `targets` has a padded row for each, or is their concatenation."""
    target_lengths, losses = np.ravel(target_lengths), []
    charge_work(30 * len(target_lengths))
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(target_lengths)[:-1])
    sequences = log_probabilities.reshape(len(log_probabilities), len(rows), -1).swapaxes(0, 1)
    for steps, row, step_count, length in zip(sequences, rows, np.ravel(input_lengths), target_lengths, strict=True):
        labels = np.insert(row[:length], range(len(row[:length]) + 1), blank)
        can_skip = labels != np.roll(labels, 2)  # the blank between two different labels
        forward = np.where(np.arange(len(labels)), -np.inf, 0.0)  # the log probability of each prefix of `labels`
        for step in steps[:step_count]:
            charge_work(10 + len(labels) // 16)
            shifted = np.pad(forward, (2, 0), constant_values=-np.inf)
            forward = np.logaddexp.reduce([forward, shifted[1:-1], shifted[:-2] + np.log(can_skip)]) + step[labels]
        losses.append(-np.logaddexp.reduce(forward[-2:]))
    loss = np.where(np.isinf(losses) & zero_infinity, 0, losses).reshape(log_probabilities.shape[1:-1])
    return (loss, np.mean(loss / target_lengths.clip(1)), loss.sum())[reduction]


LOSS_OPERATORS: dict[str, Callable[..., Any]] = {
    "mse_loss": lambda x, target, reduction=_MEAN: _reduce_loss(f.power(x - target, 2), reduction),
    "l1_loss": lambda x, target, reduction=_MEAN: _reduce_loss(f.absolute(x - target), reduction),
    "huber_loss": _compute_huber_loss,
    "smooth_l1_loss": _compute_smooth_l1_loss,
    "kl_div": _compute_divergence,
    "binary_cross_entropy": _compute_binary_cross_entropy,
    "binary_cross_entropy_with_logits": _compute_logit_cross_entropy,
    "poisson_nll_loss": _compute_poisson_loss,
    "soft_margin_loss": lambda x, label, reduction=_MEAN: _reduce_loss(f.softplus(-x * label), reduction),
    "hinge_embedding_loss": _compute_hinge_loss,
    "ctc_loss": fold_constants(_compute_ctc_loss),
    "margin_ranking_loss": lambda a, b, label, margin=0.0, reduction=_MEAN: _reduce_loss(
        f.relu(margin - label * (a - b)), reduction
    ),
    "multi_margin_loss": _compute_margin_loss,
    "multilabel_margin_loss": _compute_multilabel_margin_loss,
    "cosine_embedding_loss": _compute_cosine_loss,
    "triplet_margin_loss": _compute_triplet_loss,
    **dict.fromkeys(("nll_loss", "nll_loss2d", "nll_loss_nd"), _compute_likelihood_loss),
    "cross_entropy_loss": lambda x, *args: _compute_likelihood_loss(f.log_softmax(x, min(x.ndim - 1, 1)), *args),
}
