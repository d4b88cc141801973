"""The scene with textures and lights, and a view that follows the robot. Shared by Camera and the live viewer."""

import mujoco
import numpy as np

from mjx_gauge.physics.scene import build_scene
from mjx_gauge.world.geometry import DOWN, compute_support_points, make_upright_data
from mjx_gauge.world.robot import Robot
from mjx_gauge.world.terrain import TerrainParams

_LIGHT_DIRECTION = np.array([0.42, 0.22, -0.88])  # world frame
_VISIBLE_GROUP_COUNT = 3  # MuJoCo draws geom groups 0 to 2


class RenderScene:
    """Holds a model and its data for drawing only. Nothing here is stepped.

    Args:
        robot: Gives the geoms, and the scale of the view.
        surface: The terrain at one level.
    """

    def __init__(self, robot: Robot, surface: TerrainParams) -> None:
        self.size = max(robot.spawn_height, robot.model.stat.extent / 3)  # [m] the scale of the view and the arrows
        self.model = _add_visuals(build_scene(robot, surface), self.size).compile()
        self.data = mujoco.MjData(self.model)
        geoms = np.flatnonzero(self.model.body_rootid[self.model.geom_bodyid] == self.model.jnt_bodyid[0]).tolist()
        standing = make_upright_data(self.model, robot.standing_pose)
        top = compute_support_points(self.model, standing, geoms, -DOWN)[..., 2].max()
        self.arrow_height = max(0.4 * self.size, top + 0.08 * self.size)  # [m] over the base, clear of any head
        self._elevation = -16 - 90 * min(float(surface.wave_amplitude), 0.4)  # [deg] to see over a crest

    def aim_camera(self, view: mujoco.MjvCamera) -> None:
        """Point `view` from the side and slightly downhill, so that rising ground does not occlude the robot."""
        view.type = mujoco.mjtCamera.mjCAMERA_FREE
        view.distance, view.azimuth, view.elevation = 3.6 * self.size, 62, self._elevation

    def set_pose(self, qpos: np.ndarray, view: mujoco.MjvCamera) -> None:
        """Set the robot's `qpos` (nq,), and move `view` and the light's shadow map with it."""
        self.data.qpos[:] = qpos
        self.model.light("sun").pos = self.data.qpos[:3] - 8 * self.size * _LIGHT_DIRECTION
        for update in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            update(self.model, self.data)
        view.lookat[:] = self.data.qpos[:3]


def _add_visuals(spec: mujoco.MjSpec, size: float) -> mujoco.MjSpec:
    texture_type, pattern = mujoco.mjtTexture, mujoco.mjtBuiltin
    sky = {"rgb1": [0.5, 0.68, 0.9], "rgb2": [1, 1, 1], "width": 32, "height": 192}
    spec.add_texture(name="gauge_sky", type=texture_type.mjTEXTURE_SKYBOX, builtin=pattern.mjBUILTIN_GRADIENT, **sky)
    checker = {"rgb1": [0.36, 0.45, 0.54], "rgb2": [0.42, 0.51, 0.6], "width": 128, "height": 128}
    spec.add_texture(name="gauge_tiles", type=texture_type.mjTEXTURE_2D, builtin=pattern.mjBUILTIN_CHECKER, **checker)
    material = spec.add_material(name="gauge_ground", texuniform=True, texrepeat=[2, 2], specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "gauge_tiles"
    for geom in spec.worldbody.geoms:
        geom.material = material.name
    if all(geom.group >= _VISIBLE_GROUP_COUNT for geom in spec.geoms if geom.parent.name != "world"):
        for geom in spec.geoms:  # a robot that has only collision shapes
            geom.group = geom.group if geom.parent.name == "world" else 0

    directional = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    spec.worldbody.add_light(name="sun", type=directional, dir=_LIGHT_DIRECTION, diffuse=[0.65] * 3, specular=[0.2] * 3)
    visual = spec.visual
    visual.headlight.ambient, visual.headlight.diffuse, visual.headlight.specular = [0.3] * 3, [0.25] * 3, [0] * 3
    # Clipping planes and the shadow's range are multiples of the extent, which would otherwise be the terrain's.
    spec.stat.extent = 4 * size
    visual.map.znear, visual.map.zfar, visual.map.shadowclip = 0.05, 25, 1
    # Coarse shapes, since most servers render in software.
    visual.quality.shadowsize, visual.quality.numslices, visual.quality.numstacks = 1024, 14, 8
    visual.quality.numquads = 1
    return spec
