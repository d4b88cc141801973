import os
import subprocess
import sys

import mujoco
import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.render.arrows import draw_arrows
from mjx_gauge.render.camera import Camera
from mjx_gauge.render.scene import RenderScene
from mjx_gauge.render.video_writer import write_video
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import TerrainParams, load_terrain

ROBOT = load_robot("go2")
RENDER_SCRIPT = """
from mjx_gauge.render.camera import Camera
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import TerrainParams
print(Camera(load_robot("go2"), TerrainParams(), 32, 32).shot([0, 0, 0.3, 1] + [0] * 15).std() > 5)
"""


def make_qpos(position=(0, 0, 0), quat=(1, 0, 0, 0)):
    return np.array([*np.add(position, [0, 0, 0.35]), *quat, *ROBOT.standing_pose])


def find_pixel_columns(image, colour):
    red, green, blue = np.moveaxis(image.astype(int), -1, 0)
    masks = {
        "green": green > np.maximum(red, blue) + 60,
        "orange": red > blue + 100,
        "shell": (np.ptp(image, axis=-1) < 20) & (red > 130) & (red < 240),
    }
    return np.nonzero(masks[colour])[1]


def test_arrows_are_in_the_base_frame():
    with Camera(ROBOT, TerrainParams(), 160, 120) as camera:
        plain, moving = camera.shot(make_qpos()), camera.shot(make_qpos(), [1, 0, 0], [-1, 0, 0])
        rotated = camera.shot(make_qpos(quat=(0, 0, 0, 1)), [1, 0, 0])
    assert (plain.shape, plain.dtype) == ((120, 160, 3), np.uint8)
    assert not find_pixel_columns(plain, "green").size
    assert (
        find_pixel_columns(moving, "orange").mean() < 80 < find_pixel_columns(moving, "green").mean()
    )  # world +x is to the right
    assert find_pixel_columns(rotated, "green").mean() < 80


def test_arrows_are_over_the_head_of_a_humanoid(shared):
    robot = load_robot(shared / "robots/g1/g1.xml")
    scene = RenderScene(robot, TerrainParams())
    scene.set_pose(np.array([0, 0, 1, 1, 0, 0, 0, *robot.standing_pose]), mujoco.MjvCamera())
    draw_arrows(arrows := mujoco.MjvScene(scene.model, 32), scene, [1, 0, 1], [-1, 0, 0], -1)
    head = scene.model.geom("head_collision")
    head_top = scene.data.geom_xpos[head.id, 2] + head.size[0]
    heights = [geom.pos[2] - geom.size[0] for geom in arrows.geoms[: arrows.ngeom]]
    assert head_top < min(heights) and max(heights) < head_top + 0.25


@pytest.mark.parametrize("terrain", ["wave", "slope_fd", "stairs_fd", "obstacle"])
def test_the_robot_is_centred_and_visible_on_the_highest_level(terrain):
    course = load_terrain(terrain).course(10)
    with Camera(ROBOT, course.surface, 160, 120) as camera:
        shell = find_pixel_columns(camera.shot(make_qpos(course.quality_spawn))[40:], "shell")
    assert len(shell) > 300
    assert abs(np.median(shell) - 80) < 15


def test_closing_one_camera_leaves_another_working():
    first, second = (Camera(ROBOT, TerrainParams(), 48, 32) for _ in range(2))
    before = second.shot(make_qpos())
    first.close()
    first.close()
    np.testing.assert_array_equal(second.shot(make_qpos()), before)
    second.close()
    with pytest.raises(ValueError, match="closed"):
        first.shot(make_qpos())


def test_an_open_camera_is_silent_at_interpreter_exit():
    # The reference from `sys` keeps the camera alive until after its module's globals have been cleared.
    script = RENDER_SCRIPT + (
        "import sys; from mjx_gauge.render import camera\n"
        "camera.instance, sys.camera_module = Camera(load_robot('go2'), TerrainParams(), 32, 32), camera"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "Traceback" not in process.stderr


def test_an_oversized_image_is_rejected():
    with pytest.raises(InputError, match="width"):
        Camera(ROBOT, TerrainParams(), 100_000, 100)


@pytest.mark.skipif(sys.platform != "linux", reason="EGL and OSMesa are Linux's")
@pytest.mark.parametrize(
    ("prelude", "expected"), [("", "True"), ("import sys; sys.modules['mujoco.osmesa'] = None", "libosmesa6")]
)
def test_a_missing_egl_driver_falls_back_to_osmesa_or_names_the_package(prelude, expected):
    environment = {key: value for key, value in os.environ.items() if key not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    environment["__EGL_VENDOR_LIBRARY_FILENAMES"] = os.devnull
    process = subprocess.run(
        [sys.executable, "-c", prelude + RENDER_SCRIPT], env=environment, capture_output=True, text=True
    )
    assert expected in (process.stdout or process.stderr).splitlines()[-1]


def test_a_failed_video_leaves_the_existing_file(tmp_path):
    def generate_frames():
        yield np.zeros((33, 33, 3), np.uint8)
        raise KeyboardInterrupt

    (tmp_path / "a.mp4").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_video(tmp_path / "a.mp4", generate_frames(), 25)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
