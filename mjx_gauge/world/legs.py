"""Finding the legs, feet and wheels of a compiled MuJoCo model. A joint index is its id less one, as in `qpos[7:]`."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from mjx_gauge.errors import InputError, make_unknown_name_error, quote_value
from mjx_gauge.world import topology
from mjx_gauge.world.geometry import compute_lowest_heights, compute_support_points, list_colliders, make_upright_data

_MAX_FOOT_HEIGHT = 0.25  # over the lowest foot, as a fraction of the height of the centre of mass
_MIN_SEGMENT_LENGTH = 0.2  # of a thigh or shin, as a fraction of the leg's length
_MIN_TIP_DISTANCE = 0.9  # of a foot geom from the knee, as a fraction of the farthest geom's
_MAX_HEEL_HEIGHT = 0.02  # over the toe's lowest point, as a fraction of the leg's length
_MIN_WHEEL_ROUNDNESS = 0.9  # the smallest radius about the axle over the largest


class Leg(NamedTuple):
    """A chain of joints that ends in a foot or a wheel."""

    label: str  # such as FL or R
    joints: tuple[int, ...]  # joint indices from the base outwards, without those that another leg shares
    parts: tuple[str, ...]  # of the link that each joint moves: hip, thigh, shin, foot or wheel
    foot_geoms: tuple[int, ...]  # ids; the first is the nearest to their centroid
    length: float  # from the first joint through the others to the foot's centre [m]


def find_legs(model: mujoco.MjModel, joint_pos: Sequence[float], feet: Sequence[str] | None) -> tuple[Leg, ...]:
    """Find a robot's legs.

    Args:
        model: A model that `topology.find_base` accepts.
        joint_pos: (nu,) [rad] a pose in which the feet are the lowest ends of its limbs.
        feet: The names of the feet's geoms or bodies, in any order, or None to find them.

    Returns:
        The legs, in the order of their joints.
    """
    colliders, geom_links = list_colliders(model), topology.get_geom_links(model)
    by_link = {link: [geom for geom in colliders if geom_links[geom] == link] for link in range(model.njnt - 1)}
    by_link = {link: geoms for link, geoms in by_link.items() if geoms}
    if not by_link:
        raise InputError("The model has no colliding geom on a jointed link to serve as a foot.")
    data, chains = make_upright_data(model, joint_pos), topology.list_joint_chains(model)
    is_quadruped = topology.has_quadruped_layout(model)
    if feet is not None:
        by_link = _group_named_feet(model, feet, by_link)
        groups = _merge_toes(model, data, by_link, list(by_link))
    elif is_quadruped:
        groups = [[link] for link in topology.QUADRUPED_LAST_LINKS]
    else:
        groups = _merge_toes(model, data, by_link, _find_lowest_links(model, data, by_link))
    if is_quadruped and sorted(by_link.keys() & {*itertools.chain(*groups)}) != list(topology.QUADRUPED_LAST_LINKS):
        raise InputError(
            f"feet should name one colliding geom on the last link of each leg, not {quote_value(feet)}."
            if feet is not None
            else "The last link of a leg has no colliding geom to serve as its foot."
        )

    legs, paths = [], [sorted({joint for link in group for joint in chains[link]}) for group in groups]
    for group, path in zip(groups, paths, strict=True):
        joints = [joint for joint in path if sum(joint in other for other in paths) == 1]
        if not joints:
            raise InputError(f"feet has two feet on the same chain of joints: {quote_value(feet)}.")
        legs.append(_make_leg(model, data, joints, group, by_link, is_named=feet is not None, is_point=is_quadruped))
    if is_quadruped:
        labels = topology.label_quadruped_legs(model)
    else:
        labels = _label_legs(np.array([data.geom_xpos[leg.foot_geoms[0]] for leg in legs]), legs[0].length)
    return tuple(leg._replace(label=label) for leg, label in zip(legs, labels, strict=True))


def _group_named_feet(
    model: mujoco.MjModel, names: Sequence[str], by_link: dict[int, list[int]]
) -> dict[int, list[int]]:
    """Return `by_link`, the colliders of each link, with only the geoms in `names` and those of its bodies."""
    geoms_by_name = {model.body(body).name: np.flatnonzero(model.geom_bodyid == body) for body in range(model.nbody)}
    geoms_by_name |= {model.geom(geom).name: np.array([geom]) for geom in range(model.ngeom)}
    geoms_by_name.pop("", None)
    selected, candidates = set(), {*itertools.chain(*by_link.values())}
    for name in names:
        if name not in geoms_by_name:
            raise make_unknown_name_error("geom or body", name, geoms_by_name)
        if not (geoms := candidates.intersection(geoms_by_name[name].tolist())):
            raise InputError(f"feet should name colliding geoms on the last link of each leg, but has {name!r}.")
        selected |= geoms
    if not selected:
        raise InputError("feet should name at least one geom or body.")
    return {link: sorted(selected.intersection(geoms)) for link, geoms in by_link.items() if selected & set(geoms)}


def _find_lowest_links(model: mujoco.MjModel, data: mujoco.MjData, by_link: dict[int, list[int]]) -> list[int]:
    """Of the outermost links with colliders, return those that are near the ground."""
    chains = topology.list_joint_chains(model)
    inner_links = {joint for link in by_link for joint in chains[link][:-1]}
    heights = {
        link: compute_lowest_heights(model, data, geoms).min()
        for link, geoms in by_link.items()
        if link not in inner_links
    }
    limit = _compute_max_foot_height(model, data, min(heights.values()))
    return [link for link, height in heights.items() if height <= limit]


def _compute_max_foot_height(model: mujoco.MjModel, data: mujoco.MjData, ground: float) -> float:
    return ground + _MAX_FOOT_HEIGHT * max(data.subtree_com[model.jnt_bodyid[0], 2] - ground, 0.01)


def _merge_toes(
    model: mujoco.MjModel, data: mujoco.MjData, by_link: dict[int, list[int]], links: list[int]
) -> list[list[int]]:
    """Group the `links` that share a joint near the ground, as the toes of one foot do. Each wheel stays separate."""
    chains = topology.list_joint_chains(model)
    ground = min(compute_lowest_heights(model, data, by_link[link]).min() for link in links)
    is_low = data.xanchor[1:, 2] <= _compute_max_foot_height(model, data, ground)
    groups: dict[int, list[int]] = {}
    for link in links:
        low_joints = [] if _is_wheel(model, data, link, by_link[link]) else [j for j in chains[link] if is_low[j]]
        groups.setdefault(min(low_joints, default=link), []).append(link)
    return list(groups.values())


def _is_wheel(model: mujoco.MjModel, data: mujoco.MjData, link: int, geoms: list[int]) -> bool:
    """Return whether the joint of `link` can turn fully, and `geoms` are round about its axis."""
    joint = link + 1
    if model.jnt_limited[joint] and np.ptp(model.jnt_range[joint]) < 4 * np.pi:
        return False
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.svd(data.xaxis[None, joint])[2][1:]
    offsets = compute_support_points(model, data, geoms, directions) - data.xanchor[joint]
    radii = np.sum(offsets * directions, axis=-1).max(axis=0)
    return bool(radii.min() > _MIN_WHEEL_ROUNDNESS * radii.max())


def _make_leg(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    joints: list[int],
    foot_links: list[int],
    by_link: dict[int, list[int]],
    *,
    is_named: bool,
    is_point: bool,
) -> Leg:
    """`is_named` is whether `by_link` holds only foot geoms, and `is_point` whether the foot is a single geom."""
    geoms = [geom for link in foot_links for geom in by_link[link]]
    anchors = data.xanchor[1:][joints]
    distances = np.linalg.norm(data.geom_xpos[geoms] - anchors[-1], axis=1)
    is_wheel = not is_point and _is_wheel(model, data, joints[-1], geoms)
    last_length = -compute_lowest_heights(model, data, geoms).min() + anchors[-1, 2] if is_wheel else distances.max()
    lengths = np.append(np.linalg.norm(np.diff(anchors, axis=0), axis=1), abs(last_length))
    length = max(float(lengths.sum()), 1e-3)
    segments = [i for i in range(len(joints) - is_wheel) if lengths[i] >= _MIN_SEGMENT_LENGTH * length]
    shin = max(segments, default=-1)
    thigh = max(segments[:-1], key=lambda index: lengths[index], default=shin)
    if is_point:
        thigh, shin = 1, 2
    parts = [
        "hip" if i < thigh else "thigh" if i < shin else "shin" if i == shin else "foot" for i in range(len(joints))
    ]
    if is_wheel:
        parts[-1] = "wheel"

    if is_point and not is_named:
        geoms = [geoms[np.argmax(distances)]]
    elif parts[-1] == "shin" and not is_named:
        geoms = [geom for geom, x in zip(geoms, distances, strict=True) if x >= _MIN_TIP_DISTANCE * distances.max()]
    elif parts[-1] == "foot" and not is_named:  # a heel is on a link before the toe's
        limit = compute_lowest_heights(model, data, geoms).min() + _MAX_HEEL_HEIGHT * length
        others = [geom for link in joints[shin + 1 :] if link not in foot_links for geom in by_link.get(link, ())]
        geoms += [geom for geom in others if compute_lowest_heights(model, data, [geom])[0] <= limit]
    centroid = data.geom_xpos[geoms].mean(axis=0)
    geoms.sort(key=lambda geom: np.linalg.norm(data.geom_xpos[geom] - centroid).round(6))
    return Leg("", tuple(joints), tuple(parts), tuple(geoms), length)


def _label_legs(positions: np.ndarray, leg_length: float) -> tuple[str, ...]:
    """Label feet at `positions` (feet, 3) [m] by side: L, R or C. Two on a side get F and R, and more a number."""
    offsets = positions[:, 1] - positions[:, 1].mean()
    sides = np.select([offsets > 0.01 * leg_length, offsets < -0.01 * leg_length], ["L", "R"], "C").tolist()
    labels = list(sides)
    for side in set(sides):
        indices = sorted((i for i in range(len(sides)) if sides[i] == side), key=lambda i: -positions[i, 0])
        for rank, index in enumerate(indices if len(indices) > 1 else ()):
            labels[index] = "FR"[rank] + side if len(indices) == 2 else f"{side}{rank + 1}"
    return tuple(labels)
