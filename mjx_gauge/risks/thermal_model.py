"""A motor as one thermal mass, heated by the square of its torque.

With `heat` the temperature rise as a fraction of the allowed rise,
`time_constant * d(heat)/dt = (torque / continuous_torque)^2 - heat`.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def compute_time_to_overheat(
    rms_torque: ArrayLike, continuous_torque: ArrayLike, time_constant: ArrayLike
) -> jax.Array:
    """Solve the thermal model from cold, for a load whose period is much shorter than the time constant.

    Args:
        rms_torque: [N m]
        continuous_torque: [N m]
        time_constant: [s]

    Returns:
        The time until the allowed temperature is reached [s], or inf if it never is.
    """
    steady_state_heat = jnp.square(jnp.divide(rms_torque, continuous_torque))
    return -jnp.asarray(time_constant) * jnp.log1p(-1 / jnp.maximum(steady_state_heat, 1))
