"""ATen's products and layers. Each takes its operation's arguments in order.

Input shapes are found by trial, so each operation rejects the shapes that torch rejects.
"""

import functools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network import indexing, layers
from mjx_gauge.policy.network.limits import charge_array, charge_work
from mjx_gauge.policy.network.symbolic import SymbolicArray, as_symbolic, make_unsupported, normalize_axis, where


def validate_shape(name: str, actual: Sequence[int], expected: Sequence[int]) -> None:
    """Raise ValueError unless the `actual` shape of `name` is `expected`."""
    if tuple(actual) != tuple(expected):
        raise ValueError(f"expected {name} {list(expected)}, got {list(actual)}")


def _multiply(ranks: Sequence[int], a: SymbolicArray, b: SymbolicArray) -> SymbolicArray:
    validate_shape("ranks", (a.ndim, b.ndim), ranks)
    return layers.matmul(a, b)


def _add_product(
    ranks: Sequence[int], bias: SymbolicArray, a: SymbolicArray, b: SymbolicArray, beta: float = 1, alpha: float = 1
) -> SymbolicArray:
    beta, alpha = (int(beta), int(alpha)) if a.kind == "i" else (beta, alpha)
    product = f.apply_scale(_multiply(ranks, a, b), alpha)
    return product + f.apply_scale(bias, beta) if beta else product


def _apply_linear(x: SymbolicArray, weight: SymbolicArray, bias: SymbolicArray | None = None) -> SymbolicArray:
    return layers.linear(x, weight, bias) if weight.ndim > 1 else layers.affine(layers.matmul(x, weight), None, bias)


def _apply_bilinear(
    a: SymbolicArray, b: SymbolicArray, weight: SymbolicArray, bias: SymbolicArray | None = None
) -> SymbolicArray:
    validate_shape("input widths", (a.shape[-1], b.shape[-1]), weight.shape[1:])
    return layers.affine(layers.einsum("...i,oij,...j->...o", [a, weight, b]), None, bias)


def _apply_einsum(equation: str, operands: Sequence[SymbolicArray], path: Any = None) -> SymbolicArray:
    charge_work(len(equation) * len(operands))
    return layers.einsum(equation, operands)


def _contract_axes(a: SymbolicArray, b: SymbolicArray, a_dims: Sequence[int], b_dims: Sequence[int]) -> SymbolicArray:
    a_term, b_term = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for a_dim, b_dim in zip(a_dims, b_dims, strict=True):
        b_term[b_dim] = a_term[a_dim]
    output = [letter for letter in (*a_term, *b_term) if (letter in a_term) != (letter in b_term)]
    return layers.einsum(f"{a_term},{''.join(b_term)}->{''.join(output)}", [a, b])


def _add_auxiliary_outputs(function: Callable[..., SymbolicArray], count: int, name: str) -> Callable[..., tuple]:
    """Return `function` with `count` more outputs, called `name`, that only training reads."""

    def call(*args: Any, **kwargs: Any) -> tuple:
        result = function(*args, **kwargs)
        return result, *(make_unsupported(f"the {name}", result.sample) for _ in range(count))

    return call


def _compute_kronecker_product(a: SymbolicArray, b: SymbolicArray) -> SymbolicArray:
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(*((1,) * (rank - x.ndim) + x.shape for x in (a, b)), strict=True))
    a = a.reshape(*(n for size, _ in pairs for n in (size, 1)))
    b = b.reshape(*(n for _, size in pairs for n in (1, size)))
    return (a * b).reshape(*map(math.prod, pairs))


def _apply_layer_norm(
    x: SymbolicArray, shape: Sequence[int], scale: Any = None, shift: Any = None, eps: float = 1e-5, cudnn: bool = True
) -> SymbolicArray:
    validate_shape("normalized shape", x.shape[-len(shape) :], shape)
    return layers.layer_norm(x, range(-len(shape), 0), scale, shift, eps)


def _apply_rms_norm(
    x: SymbolicArray, shape: Sequence[int], scale: SymbolicArray | None = None, eps: float | None = None
) -> SymbolicArray:
    validate_shape("normalized shape", x.shape[-len(shape) :], shape)
    return layers.rms_norm(x, range(-len(shape), 0), scale, float(np.finfo(np.float32).eps) if eps is None else eps)


def _apply_group_norm(
    x: SymbolicArray, groups: int, scale: Any = None, shift: Any = None, eps: float = 1e-5, cudnn: bool = True
) -> SymbolicArray:
    if x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {groups} groups")
    if scale is not None:
        validate_shape("channel count", x.shape[1:2], scale.shape)
    return layers.group_norm(x, groups, scale, shift, eps)


def _apply_instance_norm(x: SymbolicArray, scale: Any, shift: Any, mean: Any, variance: Any, *options: Any) -> Any:
    uses_input_statistics, _, eps = options[:3]
    if uses_input_statistics:
        if math.prod(x.shape[2:]) == 1:
            raise ValueError("normalizing with the input's statistics needs more than 1 value per channel")
        return _apply_group_norm(x, x.shape[1], scale, shift, eps)
    validate_shape("channel count", x.shape[1:2], mean.shape)
    return layers.batch_norm(x, (scale, shift, mean, variance), eps)


def _apply_batch_norm(x: SymbolicArray, scale: Any, shift: Any, mean: Any, variance: Any, *options: Any) -> Any:
    is_training = options[0]
    if is_training and x.shape[0] > 1:  # the statistics of the batch are those of one instance that holds it all
        instance = x.unsqueeze(0).swap_axes(1, 2)
        return _apply_instance_norm(instance, scale, shift, None, None, *options)[0].swap_axes(0, 1)
    return _apply_instance_norm(x, scale, shift, mean, variance, *options)


def _apply_legit_batch_norm(x: SymbolicArray, scale: Any, shift: Any, *options: Any) -> SymbolicArray:
    """One overload has no running statistics."""
    return _apply_batch_norm(x, scale, shift, *((None, None) if len(options) == 3 else ()), *options)


def _compute_norm_except(x: SymbolicArray, order: float = 2, dim: int = 0) -> SymbolicArray:
    if dim == -1:
        return f.norm(x, order)
    axes = [axis for axis in range(x.ndim) if axis != normalize_axis(dim, x.ndim)]
    return f.norm(x, order, axes, keepdims=True) if axes else f.absolute(x)


def _limit_norms(x: SymbolicArray, order: float, dim: int, max_norm: float) -> SymbolicArray:
    norm = _compute_norm_except(x, order, normalize_axis(dim, x.ndim))
    return where(norm > max_norm, x * max_norm / (norm + 1e-7), x)


def _limit_embedding_norms(table: SymbolicArray, indices: SymbolicArray, max_norm: float, order: float) -> Any:
    rows = np.unique(indices.get_constant())
    return indexing.assign(table, rows, _limit_norms(indexing.take(table, as_symbolic(rows), 0), order, 0, max_norm))


def _apply_attention(
    query: SymbolicArray,
    key: SymbolicArray,
    value: SymbolicArray,
    attn_mask: SymbolicArray | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> SymbolicArray:
    if enable_gqa:
        heads = as_symbolic(np.arange(query.shape[-3]) // (query.shape[-3] // key.shape[-3]))
        key, value = indexing.take(key, heads, -3), indexing.take(value, heads, -3)
    return layers.attention(query, key, value, attn_mask, is_causal, scale)


def _apply_flash_attention(query: SymbolicArray, key: SymbolicArray, value: Any, *args: Any, **options: Any) -> Any:
    """Its mask is a keyword argument."""
    return _apply_attention(query, key, value, options.pop("attn_mask", None), *args, **options)


def _apply_fused_attention(
    query: SymbolicArray,
    key: SymbolicArray,
    value: SymbolicArray,
    width: int,
    head_count: int,
    in_weight: SymbolicArray,
    in_bias: SymbolicArray,
    out_weight: SymbolicArray,
    out_bias: SymbolicArray,
    mask: SymbolicArray | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[SymbolicArray, SymbolicArray | None]:
    """What `nn.MultiheadAttention` calls in evaluation mode: the output and the attention weights."""
    validate_shape("rank", [query.ndim], [3])
    sizes = [width] * 3
    parts = zip((query, key, value), indexing.split(in_weight, sizes, 0), indexing.split(in_bias, sizes), strict=True)
    query, key, value = (layers.linear(*part) for part in parts)
    if mask is not None:  # torch's mask is true where attention is forbidden; type 1 is a key padding mask
        mask = f.logical_not(mask.reshape(-1, 1, 1, mask.shape[-1]) if mask_type == 1 else mask)
    output = layers.linear(layers.multi_head_attention(query, key, value, head_count, mask), out_weight, out_bias)
    if not need_weights:
        return output, None
    query, key = (x.reshape(*x.shape[:2], head_count, -1).swap_axes(1, 2) for x in (query, key))
    charge_array([key.shape[2]] * 2)
    weights = layers.attention(query, key, as_symbolic(np.eye(key.shape[2])), mask)
    return output, f.reduce("mean", weights, 1) if average_weights else weights


def _apply_fused_encoder_layer(x: SymbolicArray, width: int, head_count: int, *arguments: Any) -> SymbolicArray:
    """What `nn.TransformerEncoderLayer` calls in evaluation mode."""
    use_gelu, norm_first, eps = arguments[4:7]
    mask, mask_type = (*arguments[15:], None, None)[:2]

    def attend(y: SymbolicArray) -> SymbolicArray:
        options: tuple[Any, ...] = (*arguments[:4], mask, False, False, mask_type)
        return _apply_fused_attention(y, y, y, width, head_count, *options)[0]

    def feed_forward(y: SymbolicArray) -> SymbolicArray:
        hidden = layers.linear(y, *arguments[11:13])
        return layers.linear(f.gelu(hidden) if use_gelu else f.relu(hidden), *arguments[13:15])

    for block, (scale, shift) in ((attend, arguments[7:9]), (feed_forward, arguments[9:11])):
        normalize = functools.partial(_apply_layer_norm, shape=[width], scale=scale, shift=shift, eps=eps)
        x = x + block(normalize(x)) if norm_first else normalize(x + block(x))
    return x


_PRODUCT_RANKS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}
_BIASED_PRODUCT_RANKS = {"addmm": (2, 2), "baddbmm": (3, 3), "addmv": (2, 1)}
_NATIVE_NORMS: dict[str, Callable[..., SymbolicArray]] = {
    "native_layer_norm": _apply_layer_norm,
    "native_group_norm": lambda x, scale, shift, *sizes: _apply_group_norm(x, sizes[3], scale, shift, sizes[4]),
    "native_batch_norm": _apply_batch_norm,
    "_native_batch_norm_legit": _apply_legit_batch_norm,
    "_native_batch_norm_legit_no_training": lambda *args: _apply_batch_norm(*args[:5], False, *args[5:]),
}

LAYER_OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("matmul", "linalg_matmul"), layers.matmul),
    **{name: functools.partial(_multiply, ranks) for name, ranks in _PRODUCT_RANKS.items()},
    **{name: functools.partial(_add_product, ranks) for name, ranks in _BIASED_PRODUCT_RANKS.items()},
    "vdot": lambda a, b: _multiply((1, 1), f.conjugate(a), b),
    "addbmm": lambda bias, a, b, **factors: _add_product(
        (2, 2), bias, a.swap_axes(0, 1).reshape(a.shape[1], -1), b.reshape(-1, b.shape[2]), **factors
    ),
    "addr": lambda bias, a, b, **factors: _add_product((2, 2), bias, a.reshape(-1, 1), b.reshape(1, -1), **factors),
    **dict.fromkeys(("outer", "ger"), lambda a, b: a.unsqueeze(1) * b),
    "inner": lambda a, b: _contract_axes(a, b, [-1], [-1]) if a.ndim and b.ndim else a * b,
    "linalg_vecdot": lambda a, b, dim=-1: f.reduce("sum", f.conjugate(a) * b, dim),
    **dict.fromkeys(("linalg_multi_dot", "chain_matmul"), functools.partial(functools.reduce, layers.matmul)),
    "kron": _compute_kronecker_product,
    "tensordot": _contract_axes,
    "einsum": _apply_einsum,
    "linear": _apply_linear,
    "bilinear": _apply_bilinear,
    "layer_norm": _apply_layer_norm,
    "rms_norm": _apply_rms_norm,
    "group_norm": _apply_group_norm,
    "instance_norm": _apply_instance_norm,
    "batch_norm": _apply_batch_norm,
    **{name: _add_auxiliary_outputs(norm, 2, f"statistics of aten::{name}") for name, norm in _NATIVE_NORMS.items()},
    "norm_except_dim": _compute_norm_except,
    "renorm": _limit_norms,
    "embedding_renorm": _limit_embedding_norms,
    "_weight_norm": lambda direction, gain, dim=0: direction * (gain / _compute_norm_except(direction, 2, dim)),
    "native_dropout": _add_auxiliary_outputs(lambda x, *_: x, 1, "mask of dropout"),
    "scaled_dot_product_attention": _apply_attention,
    "_scaled_dot_product_flash_attention_for_cpu": _add_auxiliary_outputs(
        _apply_flash_attention, 1, "logsumexp of attention"
    ),
    "_native_multi_head_attention": _apply_fused_attention,
    "_transformer_encoder_layer_fwd": _apply_fused_encoder_layer,
}
