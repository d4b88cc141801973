"""A robot on a terrain as a C MuJoCo model."""

import math

import mujoco
import numpy as np

from mjx_gauge.world.height_field import get_height_field
from mjx_gauge.world.height_field_generators import generate_wave
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import FAR_DISTANCE, TerrainParams

_WAVE_SAMPLE_RANGE = (128, 2048)  # along each axis
_SAMPLES_PER_WAVELENGTH = 25
FENCE_GROUP = 4  # hidden by default, so that a camera sees through the walls
_Geom = mujoco.mjtGeom
_MIN_RELIEF = 1e-6  # [m] a flatter height field is a plane
_THICKNESS = 1.0  # [m] of walls and ramps: more than any penetration depth


def build_scene(robot: Robot, surface: TerrainParams) -> mujoco.MjSpec:
    """Add a terrain to a robot's model.

    Args:
        robot: The robot.
        surface: The terrain's shape.

    Returns:
        The uncompiled scene, without actuators.
    """
    spec = robot.load_spec()
    world = spec.worldbody
    field = get_height_field(surface.field_id) if surface.field_id else None
    heights = surface.field_scale * field.values.astype(float) if field else np.zeros(1)
    # Under a height field the plane is lowered, since it would duplicate the contacts with samples of 0.
    has_relief = np.ptp(heights) > _MIN_RELIEF
    ground_z = heights.min() - _THICKNESS * has_relief
    world.add_geom(name="ground", type=_Geom.mjGEOM_PLANE, size=[0, 0, 1], pos=[0, 0, ground_z])
    if field and has_relief:
        _add_height_field(spec, "height_field", heights, np.array(field.x), np.array(field.y))
    if surface.x_max >= FAR_DISTANCE:
        return spec

    def add_box(low: list[float], high: list[float]) -> mujoco.MjsGeom:
        return world.add_geom(type=_Geom.mjGEOM_BOX, pos=np.add(low, high) / 2, size=np.subtract(high, low) / 2)

    x_min, x_max, y_min, y_max = surface.x_min, surface.x_max, surface.y_min, surface.y_max
    for index in range(int(surface.block_count)):
        x_start = surface.block_start + index * surface.block_pitch
        top = surface.block_height + index * surface.block_rise
        if x_start >= x_max:
            break
        # A step extends under the next one, so that a foot in the corner contacts a face and not an edge.
        length = min(
            surface.block_length, 1.5 * surface.block_pitch if index < surface.block_count - 1 else x_max - x_start + 1
        )
        add_box([x_start, y_min - 1, top - surface.block_height - 0.1], [x_start + length, y_max + 1, top])
    if surface.ramp_gradient:
        normal = np.array([-surface.ramp_gradient, 0, 1])
        quat = np.empty(4)
        mujoco.mju_quatZ2Vec(quat, normal)
        world.add_geom(type=_Geom.mjGEOM_PLANE, size=[0, 0, 1], pos=[surface.ramp_start, 0, 0], quat=quat)
    if surface.wave_amplitude:
        _add_wave(spec, surface)
    fence_height = 10 + surface.block_count * surface.block_rise + surface.ramp_gradient * (x_max - surface.ramp_start)
    fence_height += heights.max()
    for axis, (near, far) in enumerate([(x_min, x_max), (y_min, y_max)]):
        for start in (near - _THICKNESS, far):
            low, high = [x_min - 1, y_min - 1, -1], [x_max + 1, y_max + 1, fence_height]
            low[axis], high[axis] = start, start + _THICKNESS
            add_box(low, high).group = FENCE_GROUP
    return spec


def _add_wave(spec: mujoco.MjSpec, surface: TerrainParams) -> None:
    def make_coordinates(low: float, high: float, wave_number: float) -> np.ndarray:
        count = _SAMPLES_PER_WAVELENGTH * (high - low) * wave_number / math.tau
        return np.linspace(low, high, int(np.clip(count, *_WAVE_SAMPLE_RANGE)))

    x = make_coordinates(surface.x_min, surface.x_max, surface.wave_number_x)
    y = make_coordinates(surface.y_min, surface.y_max, surface.wave_number_y)
    heights = surface.wave_amplitude * generate_wave(x, y, surface.wave_number_x, surface.wave_number_y)
    _add_height_field(spec, "wave", heights, x, y)


def _add_height_field(spec: mujoco.MjSpec, name: str, heights: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Add `heights` (x samples, y samples) [m], over the range of the coordinates `x` and `y` [m]."""
    # MuJoCo stretches the samples to span 0 to 1.
    size, (column_count, row_count) = [np.ptp(x) / 2, np.ptp(y) / 2, np.ptp(heights), _THICKNESS], heights.shape
    spec.add_hfield(name=name, nrow=row_count, ncol=column_count, size=size, userdata=heights.T.ravel())
    spec.worldbody.add_geom(type=_Geom.mjGEOM_HFIELD, hfieldname=name, pos=[x.mean(), y.mean(), heights.min()])
