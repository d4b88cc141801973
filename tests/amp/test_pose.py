import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mjx_gauge.amp import Clip, pose_error
from mjx_gauge.amp.kinematics import compute_body_kinematics
from mjx_gauge.amp.pose import compute_dtw_error
from mjx_gauge.world.robot import load_robot


def enumerate_alignments(cost, i=0, j=0):
    """(summed cost, length) of each alignment from cell (i, j) to the last."""
    if (i + 1, j + 1) == cost.shape:
        yield cost[i, j], 1
    for a, b in ((i + 1, j + 1), (i + 1, j), (i, j + 1)):
        if a < cost.shape[0] and b < cost.shape[1]:
            yield from ((total + cost[i, j], length + 1) for total, length in enumerate_alignments(cost, a, b))


@pytest.mark.parametrize(("frames", "reference_frames"), [(6, 4), (3, 5)])
@pytest.mark.parametrize("open_ended", [False, True])
def test_warping_finds_the_best_of_all_alignments(frames, reference_frames, open_ended):
    for seed in range(10):
        motion, reference = np.split(
            np.random.default_rng(seed).normal(size=(frames + reference_frames, 2, 3)), [frames]
        )
        cost = np.linalg.norm(motion[:, None] - reference, axis=-1).mean(axis=-1)
        subsequences = [cost[a : b + 1] for b in range(frames) for a in range(b + 1)] if open_ended else [cost]
        total, length = min(path for subsequence in subsequences for path in enumerate_alignments(subsequence))
        assert compute_dtw_error(motion, reference, open_ended=open_ended) == pytest.approx(total / length, rel=1e-5)


def test_kinematics_match_c_mujoco():
    robot, qpos = load_robot("go2"), np.random.default_rng(0).normal(size=19)
    qpos[3:7] /= np.linalg.norm(qpos[3:7])
    data = mujoco.MjData(robot.model)
    data.qpos[:] = qpos
    mujoco.mj_forward(robot.model, data)
    kinematics = compute_body_kinematics(robot, qpos[None])
    points = [*data.xanchor[1:], *(data.geom(foot).xpos for foot in robot.feet)]
    np.testing.assert_allclose(kinematics.points[0] @ kinematics.xmat[0].T + qpos[:3], points, atol=1e-6)
    np.testing.assert_allclose(kinematics.com[0] + qpos[:3], data.subtree_com[1], atol=1e-6)
    twist = Rotation.from_euler("z", 2 * np.arctan2(qpos[6], qpos[3]))
    np.testing.assert_allclose(twist.apply(kinematics.relative_pose[0]) + qpos[:3], points, atol=1e-6)


def test_a_diverged_state_has_nan_kinematics():
    robot = load_robot("go2")
    assert np.isnan(compute_body_kinematics(robot, np.full((2, robot.nq), np.nan)).com).all()


def test_one_bent_knee_moves_one_point_of_sixteen_by_its_chord(make_trot):
    still = np.tile(make_trot().frames[0, :19], (5, 1))
    bent = still + 0.4 * np.eye(19)[9]
    chord = 2 * np.hypot(0.213, 0.002) * np.sin(0.2)
    assert pose_error(Clip(bent, 0.02), Clip(still, 0.02)) == pytest.approx(chord / 16, rel=1e-4)
