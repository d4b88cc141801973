"""A robot with the mjx engine's collision shapes, for comparing another engine with it on equal geometry."""

import itertools

import mujoco

from mjx_gauge.physics.capsule_fit import fit_capsules
from mjx_gauge.world.model_settings import replace_collider
from mjx_gauge.world.robot import Robot


def convert_to_capsules(robot: Robot) -> Robot:
    """Return `robot` with capsules in place of each collider that is not a sphere or a capsule."""
    spec = robot.load_spec()
    model = spec.compile()
    geoms = {geom.id: geom for geom in spec.geoms}
    for geom, capsules in itertools.groupby(fit_capsules(model), lambda capsule: capsule.geom):
        if geoms[geom].type not in (mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_CAPSULE):
            replace_collider(geoms[geom], [capsule.get_geom_attributes() for capsule in capsules])
    return robot.replace_spec(spec)
