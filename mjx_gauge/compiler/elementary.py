"""Elementary functions as float32 arithmetic, which vectorises on every target. Each is accurate to a few ulps."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _evaluate_polynomial(coefficients: Sequence[float], x: jax.Array) -> jax.Array:
    """Evaluate by Horner's rule. `coefficients` start with the constant term."""
    result = jnp.float32(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = np.float32(coefficient) + result * x
    return result


def _subtract_multiple(x: jax.Array, count: jax.Array, constant: float) -> jax.Array:
    """Return `x - count * constant`, with `constant` split into parts short enough to multiply exactly."""
    for step in (2.0**-6, 2.0**-14):
        part = round(constant / step) * step
        x, constant = x - count * np.float32(part), constant - part
    return x - count * np.float32(constant)


def _reduce_angle(angle: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return `angle - k pi` in [-pi/2, pi/2], and (-1)^k. The error is 1e-7 up to 1e4 rad, and then grows."""
    half_turns = lax.round(angle * np.float32(1 / math.pi), lax.RoundingMethod.TO_NEAREST_EVEN)
    sign = 1 - 4 * (half_turns * 0.5 - jnp.floor(half_turns * 0.5))
    return jnp.clip(_subtract_multiple(angle, half_turns, math.pi), -2, 2), sign


def sin(angle: jax.Array) -> jax.Array:
    """Return the sine of `angle` [rad], from a Taylor polynomial."""
    x, sign = _reduce_angle(angle)
    return sign * x * _evaluate_polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(6)], x * x)


def cos(angle: jax.Array) -> jax.Array:
    """Return the cosine of `angle` [rad], from a Taylor polynomial."""
    x, sign = _reduce_angle(angle)
    return sign * _evaluate_polynomial([(-1) ** k / math.factorial(2 * k) for k in range(7)], x * x)


def exp(x: jax.Array) -> jax.Array:
    """Return e to the power `x`, as a power of two times a Taylor polynomial."""
    x = jnp.clip(x, -110, 90)  # beyond these the result is 0 or infinity
    exponent = jnp.floor(x * np.float32(1 / math.log(2)) + 0.5)
    remainder = _subtract_multiple(x, exponent, math.log(2))
    result = _evaluate_polynomial([1 / math.factorial(k) for k in range(8)], remainder)
    half = jnp.floor(exponent * 0.5)
    for part in (half, exponent - half):  # two factors, since 2^128 is not a float32
        result *= lax.bitcast_convert_type((part.astype(jnp.int32) + 127) << 23, jnp.float32)
    return result


def log(x: jax.Array) -> jax.Array:
    """Return the natural logarithm of `x`, from its exponent and a series in its mantissa."""
    bits = lax.bitcast_convert_type(x, jnp.int32)
    exponent = (bits - np.float32(0.5**0.5).view(np.int32)) >> 23
    mantissa = lax.bitcast_convert_type(bits - (exponent << 23), jnp.float32)  # from sqrt(1/2) to sqrt(2)
    ratio = (mantissa - 1) / (mantissa + 1)
    result = ratio * _evaluate_polynomial([2 / (2 * k + 1) for k in range(5)], ratio * ratio)
    result += exponent.astype(jnp.float32) * np.float32(math.log(2))
    return jnp.where(x > 0, jnp.where(x == np.inf, x, result), jnp.where(x == 0, -np.inf, np.nan))


def power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    """The relative error grows with `|exponent log(base)|`."""
    magnitude = exp(exponent * log(jnp.abs(base)))
    is_integer, is_odd = exponent == jnp.floor(exponent), exponent - 2 * jnp.floor(exponent * 0.5) == 1
    result = jnp.where(base < 0, jnp.where(is_integer, jnp.where(is_odd, -magnitude, magnitude), np.nan), magnitude)
    return jnp.where((exponent == 0) | (base == 1), 1.0, result)


def atan2(y: jax.Array, x: jax.Array) -> jax.Array:
    """Return the angle [rad] of the point (`x`, `y`)."""
    low, high = jnp.minimum(jnp.abs(x), jnp.abs(y)), jnp.maximum(jnp.abs(x), jnp.abs(y))
    tangent = jnp.where(high == 0, 0, jnp.where(low == high, 1, low / high))
    is_large = tangent > math.tan(math.pi / 8)
    reduced = jnp.where(is_large, (tangent - 1) / (tangent + 1), tangent)
    angle = reduced * _evaluate_polynomial([(-1) ** k / (2 * k + 1) for k in range(9)], reduced * reduced)
    angle = jnp.where(is_large, angle + math.pi / 4, angle)
    angle = jnp.where(jnp.abs(y) > jnp.abs(x), math.pi / 2 - angle, angle)
    angle = jnp.where(lax.bitcast_convert_type(x, jnp.int32) < 0, math.pi - angle, angle)
    return jnp.where(lax.bitcast_convert_type(y, jnp.int32) < 0, -angle, angle)


def sign(x: jax.Array) -> jax.Array:
    """Return 1 or -1 by the sign of `x`, and `x` itself if it is zero or NaN."""
    return jnp.where(x > 0, 1, jnp.where(x < 0, np.array(-1).astype(x.dtype), x))


def threefry2x32(key_0: jax.Array, key_1: jax.Array, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Apply the 20-round Threefry-2x32 block cipher (Salmon et al., 2011), which is JAX's default generator.

    Args:
        key_0, key_1: The uint32 words of the key.
        x, y: Those of the block.

    Returns:
        The two words of the encrypted block.
    """
    keys = key_0, key_1, key_0 ^ key_1 ^ np.uint32(0x1BD11BDA)
    x, y = x + keys[0], y + keys[1]
    for injection in range(1, 6):
        for rotation in (13, 15, 26, 6) if injection % 2 else (17, 29, 16, 24):
            x += y
            y = x ^ (y << np.uint32(rotation) | y >> np.uint32(32 - rotation))
        x, y = x + keys[injection % 3], y + (keys[(injection + 1) % 3] + np.uint32(injection))
    return x, y


# By primitive name. The compiler traces each in place of the primitive.
EXPANSIONS: dict[str, Callable] = {
    "sin": sin,
    "cos": cos,
    "exp": exp,
    "log": log,
    "pow": lambda base, exponent: power(base, exponent.astype(jnp.float32)),
    "atan2": atan2,
    "sign": sign,
    "threefry2x32": threefry2x32,
    "square": lambda x: x * x,
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
}
