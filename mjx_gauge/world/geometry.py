"""The extent of a robot's colliders in one pose."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

_Geom = mujoco.mjtGeom
DOWN = np.array([[0.0, 0.0, -1.0]])


def make_upright_data(model: mujoco.MjModel, joint_pos: Any = None) -> mujoco.MjData:
    """Pose a robot, with the base frame as the world frame.

    Args:
        model: A robot's model.
        joint_pos: (nu,) [rad]; by default the model's `qpos0`.

    Returns:
        Data after `mj_kinematics` and `mj_comPos`.
    """
    data = mujoco.MjData(model)
    data.qpos[:] = [0, 0, 0, 1, 0, 0, 0, *(model.qpos0[7:] if joint_pos is None else joint_pos)]
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def list_colliders(model: mujoco.MjModel) -> list[int]:
    """Find the geoms that take part in collisions.

    Args:
        model: A robot, with or without a scene.

    Returns:
        The ids of those on the robot.
    """
    is_on_robot = model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[0]
    return np.flatnonzero(is_on_robot & ((model.geom_contype | model.geom_conaffinity) != 0)).tolist()


def compute_support_points(
    model: mujoco.MjModel, data: mujoco.MjData, geoms: Sequence[int], directions: np.ndarray
) -> np.ndarray:
    """Find the point of each geom that is farthest along each direction.

    Args:
        model: The compiled model.
        data: Its kinematics.
        geoms: Geom ids.
        directions: (directions, 3) non-zero vectors; world frame.

    Returns:
        (geoms, directions, 3) [m]; world frame.
    """
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    frames = [(geom, data.geom_xmat[geom].reshape(3, 3)) for geom in geoms]
    return np.array(
        [data.geom_xpos[geom] + compute_local_support(model, geom, directions @ xmat) @ xmat.T for geom, xmat in frames]
    )


def compute_lowest_heights(model: mujoco.MjModel, data: mujoco.MjData, geoms: Sequence[int]) -> np.ndarray:
    """Return (geoms,) the world z [m] of the lowest point of each of `geoms` of `model`, as posed in `data`."""
    return compute_support_points(model, data, geoms, DOWN)[:, 0, 2]


def get_mesh_vertices(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """Return (vertices, 3) [m] of the mesh of `geom`, in the geom's frame."""
    mesh = model.geom_dataid[geom]
    return model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]


def compute_local_support(model: mujoco.MjModel, geom: int, directions: np.ndarray) -> np.ndarray:
    """Evaluate a geom's support mapping.

    Args:
        model: The compiled model.
        geom: The geom's id.
        directions: (n, 3) unit vectors; the geom's frame.

    Returns:
        (n, 3) its farthest point along each [m]; the geom's frame.
    """
    size, signs = model.geom_size[geom], np.sign(directions.round(9))
    match _Geom(model.geom_type[geom]):
        case _Geom.mjGEOM_SPHERE:
            return size[0] * directions
        case _Geom.mjGEOM_CAPSULE:
            return size[0] * directions + signs * [0, 0, size[1]]
        case _Geom.mjGEOM_CYLINDER:
            radial = directions * [1, 1, 0]
            radial /= np.maximum(np.linalg.norm(radial, axis=1, keepdims=True), 1e-9)
            return size[0] * radial + signs * [0, 0, size[1]]
        case _Geom.mjGEOM_ELLIPSOID:
            return size**2 * directions / np.linalg.norm(size * directions, axis=1, keepdims=True)
        case _Geom.mjGEOM_MESH | _Geom.mjGEOM_SDF:
            vertices = get_mesh_vertices(model, geom)
            return vertices[[np.argmax(vertices @ direction) for direction in directions]].astype(np.float64)
    return signs * size
