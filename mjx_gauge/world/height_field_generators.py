"""Height fields that are generated from parameters and a seed."""

import functools

import numpy as np

from mjx_gauge.world.height_field import Interval, count_samples, resample_grid, validate_sample_count

ROUGH_SPACING = 0.05  # [m]
STONE_SPACING = 0.025  # [m] a stone's side and a gap's width are rounded to multiples of this
_OCTAVES = ((1, 0.75), (3, 0.25))  # frequency and weight


@functools.lru_cache(maxsize=4)
def generate_rough_ground(x: Interval, y: Interval, length: float, seed: int = 0) -> np.ndarray:
    """Generate two octaves of value noise.

    Args:
        x: The extent along x [m].
        y: The extent along y [m].
        length: The distance between the independent heights of the first octave [m].
        seed: Of the random heights.

    Returns:
        (x samples, y samples) from 0 to 1.
    """
    rng, shape = np.random.default_rng(seed), _get_shape("rough", x, y, ROUGH_SPACING)
    values = np.zeros(shape)
    for frequency, weight in _OCTAVES:
        lattice = rng.random([count_samples(interval, length / frequency) for interval in (x, y)])
        values += weight * resample_grid(lattice, shape)
    return values


def generate_wave(x: np.ndarray, y: np.ndarray, wave_number_x: float, wave_number_y: float) -> np.ndarray:
    """Sample a wave of unit amplitude.

    Args:
        x, y: (samples,) coordinates along each axis [m].
        wave_number_x, wave_number_y: [rad/m].

    Returns:
        (x samples, y samples) from 0 to 4.
    """
    return 2 + np.sin(wave_number_x * x)[:, None] + np.cos(wave_number_y * y)


def generate_stepping_stones(
    x: Interval, y: Interval, from_x: float, size: float, gap: float, depth: float, variation: float = 0, seed: int = 0
) -> np.ndarray:
    """Generate rows of square stones, each row with a random offset along y.

    Args:
        x: The extent along x [m].
        y: The extent along y [m].
        from_x: Where the level platform ends and the first gap begins [m].
        size: The side of a stone [m].
        gap: The distance between the top edges of neighbouring stones [m].
        depth: The height of the platform and of the lowest stones above the bottom of the gaps [m].
        variation: A stone is higher than `depth` by a uniform random amount up to this [m].
        seed: Of the offsets and the heights.

    Returns:
        (x samples, y samples) heights [m].
    """
    rng, shape = np.random.default_rng(seed), _get_shape("stones", x, y, STONE_SPACING)
    size_cells, gap_cells, platform_cells = (round(length / STONE_SPACING) for length in (size, gap, from_x - x[0]))
    pitch, values = size_cells + gap_cells, np.zeros(shape)
    values[: max(platform_cells, 0) + 1] = depth
    # A stone has samples on both of its edges, so it spans size_cells + 1 of them.
    for start in range(max(platform_cells, 0) + gap_cells, shape[0], pitch):
        stone_index, phase = np.divmod(np.arange(shape[1]) + rng.integers(pitch), pitch)
        tops = depth + variation * rng.random(stone_index[-1] + 1)
        values[start : start + size_cells + 1] = np.where(phase <= size_cells, tops[stone_index], 0)
    return values


def _get_shape(name: str, x: Interval, y: Interval, spacing: float) -> tuple[int, int]:
    shape = count_samples(x, spacing), count_samples(y, spacing)
    validate_sample_count(shape, name, "Reduce its x or y.")
    return shape
