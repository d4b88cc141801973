"""The scene that the mujoco engine steps, with its contact sensors."""

import functools
from typing import NamedTuple

import mujoco
import numpy as np

from mjx_gauge.physics.scene import build_scene
from mjx_gauge.physics.types import BODY_PARTS
from mjx_gauge.world.geometry import list_colliders
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import TerrainParams
from mjx_gauge.world.topology import get_geom_links

MAX_FOOT_CONTACTS = 4  # read per foot geom: a height field can give one for each prism under it
MAX_CONTACT_POINTS = 16  # in the mean contact point; only a robot lying on stairs has more
_Field = mujoco.mjtConDataField
_Object = mujoco.mjtObj


class InstrumentedModel(NamedTuple):
    """A compiled scene with sensors."""

    model: mujoco.MjModel
    strike_parts: np.ndarray  # (strike sensors,) the index into BODY_PARTS of each


def build_instrumented_model(robot: Robot, surface: TerrainParams, strikes: bool) -> InstrumentedModel:
    """Compile the scene with contact sensors.

    Args:
        robot: The robot.
        surface: The terrain.
        strikes: Whether to add a force sensor for each colliding geom besides the feet.

    Returns:
        The model. It has no actuators: torques and pushes go in `qfrc_applied`.
    """
    spec = build_scene(robot, surface)
    spec.compiler.discardvisual = True
    spec.memory = 2**21
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
    parts = _add_sensors(spec, robot, strikes)
    return InstrumentedModel(spec.compile(), np.array(parts, int))


def parse_sensordata(sensordata: np.ndarray, robot: Robot, strike_parts: np.ndarray) -> dict[str, np.ndarray]:
    """Reduce the contact sensors' readings.

    Args:
        sensordata: (substeps, num_envs, nsensordata) of a model from `build_instrumented_model`.
        robot: The model's robot.
        strike_parts: As in `InstrumentedModel`.

    Returns:
        The contact fields of `SubstepOutputs`, by name.
    """
    geom_counts = tuple(map(len, robot.foot_geoms))
    foot_size, point_size = sum(geom_counts) * MAX_FOOT_CONTACTS * 3, MAX_CONTACT_POINTS * 4
    rows = sensordata.reshape(-1, sensordata.shape[-1])
    feet, wrench, points, strikes = np.split(rows, np.cumsum([foot_size, 9, point_size]), axis=1)
    foot_sum, point_sum = _get_sum_matrices(geom_counts)
    force, mean_point = wrench[:, :3], points @ point_sum / np.clip(points[:, :1], 1, MAX_CONTACT_POINTS)
    strike = np.zeros((len(rows), len(BODY_PARTS)), rows.dtype)
    for part in set(strike_parts):
        strike[:, part] = strikes[:, ::3][:, strike_parts == part].max(axis=1, initial=0)
    contacts = {
        "foot_normal": feet[:, ::3] @ foot_sum,
        "foot_slide": np.sqrt(feet[:, 1::3] ** 2 + feet[:, 2::3] ** 2) @ foot_sum,
        "force": force,
        "moment": wrench[:, 3:6] + np.cross(wrench[:, 6:] - mean_point, force),
        "strike": strike,
    }
    return {name: values.reshape(*sensordata.shape[:2], values.shape[1]) for name, values in contacts.items()}


@functools.cache
def _get_sum_matrices(geom_counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices that sum each foot's contacts, and the contact points. A product is faster than `sum`."""
    foot_sum = np.eye(len(geom_counts), dtype=np.float32).repeat(np.multiply(geom_counts, MAX_FOOT_CONTACTS), axis=0)
    return foot_sum, np.tile(np.eye(4, 3, -1, np.float32), (MAX_CONTACT_POINTS, 1))


def _add_sensors(spec: mujoco.MjSpec, robot: Robot, strikes: bool) -> list[int]:
    """Add the sensors that `parse_sensordata` reads, and return `InstrumentedModel.strike_parts`."""

    def add_contact_sensor(object_type: mujoco.mjtObj, name: str, fields: list, reduce: int, count: int) -> None:
        data = sum(1 << int(field) for field in fields)
        pair = {"objtype": _Object.mjOBJ_BODY, "objname": "world", "reftype": object_type, "refname": name}
        spec.add_sensor(type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=[data, reduce, count], **pair)

    reduce_none, reduce_maxforce, reduce_netforce = 0, 2, 3
    found, position = _Field.mjCONDATA_FOUND, _Field.mjCONDATA_POS
    force, torque = _Field.mjCONDATA_FORCE, _Field.mjCONDATA_TORQUE
    foot_geoms = [name for names in robot.foot_geoms for name in names]
    for foot in foot_geoms:
        add_contact_sensor(_Object.mjOBJ_GEOM, foot, [force], reduce_none, MAX_FOOT_CONTACTS)
    add_contact_sensor(_Object.mjOBJ_XBODY, robot.base, [force, torque, position], reduce_netforce, 1)
    add_contact_sensor(_Object.mjOBJ_XBODY, robot.base, [found, position], reduce_none, MAX_CONTACT_POINTS)
    parts = []
    if strikes:
        model = spec.compile()
        colliders, geom_links = list_colliders(model), get_geom_links(model)
        for geom in spec.geoms:
            if geom.id in colliders and geom.name not in foot_geoms:
                geom.name = geom.name or f"gauge_geom_{geom.id}"
                add_contact_sensor(_Object.mjOBJ_GEOM, geom.name, [force], reduce_maxforce, 1)
                parts.append(get_body_part(robot, geom_links[geom.id]))
    return parts


def get_body_part(robot: Robot, link: int) -> int:
    """Return the index into BODY_PARTS of a geom that is not a foot. `link` is from `topology.get_geom_links`."""
    part = robot.joint_parts[link] if link >= 0 else "trunk"
    return BODY_PARTS.index(part if part in BODY_PARTS else "shin")
