"""The mjx engine against C MuJoCo, from shared states on the same geometry."""

import functools
from typing import NamedTuple

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bench.capsule_robot import convert_to_capsules
from mjx_gauge.gauge.episode import table
from mjx_gauge.physics.actuator import ActuatorParams
from mjx_gauge.physics.mjx.engine import MjxEngine
from mjx_gauge.physics.mujoco_engine import MujocoEngine
from mjx_gauge.physics.scene import build_scene
from mjx_gauge.physics.types import BODY_PARTS, GRAVITY, ControlInput, DomainParams, PhysicsState
from mjx_gauge.world.robot import load_robot
from mjx_gauge.world.terrain import TerrainParams, load_terrain
from tests.compiler.cuda_emulator import emulate_cuda

NUM_ENVS = 64
# Float32 rounding on speeds of 10 rad/s, and the solver's tolerance, which allows 0.002 rad/s a step.
ONE_STEP_TOL = 3e-3  # [m/s, rad/s]
TEN_STEP_TOL = 2e-2  # [m/s, rad/s]
FORCE_TOL = {"atol": 0.3, "rtol": 5e-3}  # [N]: what the same velocity error amounts to over one step

FLAT = TerrainParams()
STAIRS, SLOPE, BLOCKS, WAVE = (load_terrain(n).course(5).surface for n in ("stairs_fd", "slope_fd", "obstacle", "wave"))
RISER, TREAD = STAIRS.block_start + 10 * STAIRS.block_pitch, 10 * STAIRS.block_rise  # a corner of the stairs
STAND = np.array(load_robot("go2").standing_pose)


class Case(NamedTuple):
    qpos: np.ndarray
    surface: TerrainParams = FLAT
    qvel: np.ndarray = np.zeros(18)
    target: np.ndarray = STAND
    friction: float = 0.8
    payload: float = 0.0
    solref: tuple = (0.0, 0.0)
    strength: float = 1.0
    push: tuple = (0.0, 0.0, 0.0)


def make_qpos(xyz, joints=STAND, roll=0.0, pitch=0.0, yaw=0.0):
    return np.array([*xyz, *Rotation.from_euler("xyz", [roll, pitch, yaw]).as_quat(scalar_first=True), *joints])


@functools.cache
def get_c_model(surface, robot="go2"):
    return build_scene(convert_to_capsules(load_robot(robot)), surface).compile()


def make_c_data(qpos, surface, robot="go2"):
    data = mujoco.MjData(get_c_model(surface, robot))
    data.qpos = qpos
    mujoco.mj_forward(get_c_model(surface, robot), data)
    return data


def list_contacts(qpos, surface, robot="go2"):
    """(part, |normal|) of each of C MuJoCo's contacts."""
    model, entries = get_c_model(surface, robot), []
    for contact in make_c_data(qpos, surface, robot).contact:
        geom = max(contact.geom, key=lambda geom: model.geom_bodyid[geom])
        joint = model.body_jntadr[model.geom_bodyid[geom]]
        part = "foot" if model.geom(geom).name in load_robot(robot).feet else BODY_PARTS[joint and (joint - 1) % 3 + 1]
        entries.append(("self" if model.geom_bodyid[contact.geom].all() else part, np.abs(contact.frame[:3])))
    return entries


def move_into_contact(qpos, surface, direction=(0, 0, -1), depth=0.003, robot="go2"):
    """`qpos` moved along `direction` until it touches, and then by `depth`."""
    step = np.pad(np.array(direction, float), (0, 16))
    while not list_contacts(qpos, surface, robot):
        qpos = qpos + 0.001 * step
    return qpos + depth * step


def make_inputs(cases):
    cases = [*cases, *[cases[0]] * (NUM_ENVS - len(cases))]
    rows = [
        (
            PhysicsState(case.qpos, case.qvel, np.zeros(18), np.zeros((6, 3))),
            DomainParams(case.surface, case.friction, case.payload, np.array(case.solref), case.strength),
            ControlInput(np.tile(case.target, (10, 1)), np.arange(10) >= 0, np.tile(case.push, (10, 1)), np.True_),
        )
        for case in cases
    ]
    return table(rows)


@functools.cache
def make_engine(name="go2"):
    robot = load_robot(name)
    return MjxEngine(robot, ActuatorParams.from_robot(robot, [20] * 12, [0.5] * 12))


@functools.cache
def make_step_functions(name="go2"):
    engine = make_engine(name)
    reference = MujocoEngine(convert_to_capsules(engine.robot), engine.actuators, strikes=True)
    return jax.jit(engine.step), reference.step_on_host


def assert_agree(cases, **engine):
    actual, expected = (jax.device_get(step(*make_inputs(cases))[1]) for step in make_step_functions(**engine))
    np.testing.assert_allclose(actual.qvel[:, 0], expected.qvel[:, 0], atol=ONE_STEP_TOL)
    np.testing.assert_allclose(actual.qvel[:, -1], expected.qvel[:, -1], atol=TEN_STEP_TOL)
    np.testing.assert_allclose(actual.qpos[:, -1], expected.qpos[:, -1], atol=TEN_STEP_TOL * 0.02)
    np.testing.assert_allclose(actual.torque, expected.torque, atol=TEN_STEP_TOL)
    for field in ("foot_normal", "foot_slide", "force", "moment", "strike"):
        np.testing.assert_allclose(
            getattr(actual, field)[:, 0], getattr(expected, field)[:, 0], **FORCE_TOL, err_msg=field
        )
    assert not actual.dropped.any()
    return actual


def make_variations(case, count=16):
    """The case as it is, then with random velocities, targets, frictions and payloads."""
    rng = np.random.default_rng(0)
    return [case] + [
        case._replace(
            qvel=case.qvel + rng.normal(size=18) * np.repeat([0.2, 0.5, 1.0], [3, 3, 12]),
            target=case.target + rng.uniform(-0.3, 0.3, 12),
            friction=rng.uniform(0.2, 1.0),
            payload=rng.uniform(-1, 3),
        )
        for _ in range(count - 1)
    ]


def run_control_steps(step, cases, control_steps):
    state, domain_params, control = make_inputs(cases)
    control.live[len(cases) :] = False
    for _ in range(control_steps):
        state, trace = step(state, domain_params, control)
    return jax.device_get(trace)


HEADINGS = (0.0, 0.9, np.pi / 2, np.pi, -2.3)


def test_flight():
    rng = np.random.default_rng(1)
    cases = [
        Case(
            make_qpos([0, 0, 2], STAND + rng.uniform(-0.2, 0.2, 12), *rng.uniform(-3, 3, 3)),
            qvel=rng.normal(size=18) * 3,
            payload=rng.uniform(-1, 3),
            strength=rng.uniform(0.5, 1),
            push=tuple(rng.normal(size=3) * 100),
        )
        for _ in range(NUM_ENVS)
    ]
    assert not assert_agree(cases).force.any()


@pytest.mark.parametrize("yaw", HEADINGS)
@pytest.mark.parametrize("surface", [FLAT, SLOPE], ids=["flat", "slope"])
def test_trot(surface, yaw):
    lifted = STAND + np.outer([1, 0, 0, 1], [0, 0.4, -0.7]).ravel()
    qpos = move_into_contact(
        make_qpos([4, 0, 0.55 + 3.2 * surface.ramp_gradient], lifted, yaw=yaw), surface, depth=0.008
    )
    assert {part for part, _ in list_contacts(qpos, surface)} == {"foot"}
    assert_agree(make_variations(Case(qpos, surface, target=lifted)))


@pytest.mark.parametrize("yaw", HEADINGS)
def test_a_slipping_foot_feels_the_friction_that_was_set(yaw):
    frictions = np.linspace(0.1, 1.0, 10)
    qpos = move_into_contact(make_qpos([0, 0, 0.4], yaw=yaw), FLAT, depth=0.008)
    cases = [Case(qpos, qvel=np.pad([2.0, 1.0], (0, 16)), friction=mu) for mu in frictions]
    assert_agree(cases)
    for step in make_step_functions():
        trace = run_control_steps(step, cases, 1)
        ratio = trace.foot_slide[:10, 0].sum(-1) / trace.foot_normal[:10, 0].sum(-1)
        assert np.all(ratio <= frictions * 1.0001)
        assert np.all(ratio > frictions * 0.95)  # the rest of the cone resists rolling


def test_a_sliding_trunk_feels_the_friction_that_was_set():
    frictions = np.linspace(0.1, 1.0, 10)
    qpos = move_into_contact(make_qpos([0, 0, 0.1], roll=np.pi), FLAT)
    for step in make_step_functions():
        force = run_control_steps(
            step, [Case(qpos, qvel=np.pad([3.0], (0, 17)), friction=mu) for mu in frictions], 1
        ).force[:10, 0]
        np.testing.assert_allclose(-force[:, 0] / force[:, 2], frictions, rtol=0.01)


def test_foot_in_a_stair_corner():
    joints = STAND + np.outer([0, 1, 1, 1], [0, 0.4, -1.1]).ravel() + np.pad([0, -0.6, 0.4], (0, 9))
    qpos = make_qpos([0, 0, 0], joints, pitch=-0.45)
    qpos[:3] = np.array([RISER - 0.019, 0, TREAD + 0.019]) - make_c_data(qpos, FLAT).geom("FL_foot").xpos
    normals = sorted(normal.argmax() for part, normal in list_contacts(qpos, STAIRS) if part == "foot")
    assert normals == [0, 2]
    assert_agree(make_variations(Case(qpos, STAIRS, target=joints)))


@pytest.mark.parametrize("yaw", [0.2, -0.4])
def test_shin_on_an_edge(yaw):
    joints = STAND + np.outer([0, 1, 1, 1], [0, 0.4, -1.1]).ravel() + np.pad([0, -0.6, -0.7], (0, 9))
    qpos = make_qpos([0, 0, 0], joints, yaw=yaw)
    knee, foot = make_c_data(qpos, FLAT).body("FL_calf").xpos, make_c_data(qpos, FLAT).geom("FL_foot").xpos
    qpos[:3] = np.array([1, 0, BLOCKS.block_height + 0.05]) - (0.75 * knee + 0.25 * foot)
    qpos = move_into_contact(qpos, BLOCKS)
    ((part, normal),) = list_contacts(qpos, BLOCKS)
    assert part == "shin"
    assert min(normal[0], normal[2]) > 0.2  # neither the top's nor the face's
    assert_agree(make_variations(Case(qpos, BLOCKS, target=joints)))


@pytest.mark.parametrize("yaw", HEADINGS)
@pytest.mark.parametrize(("part", "roll", "pitch"), [("trunk", np.pi, 0), ("trunk", 0, 1.5), ("hip", 1.9, 0)])
def test_body_on_the_ground(part, roll, pitch, yaw):
    qpos = move_into_contact(make_qpos([0, 0, 0.5], roll=roll, pitch=pitch, yaw=yaw), FLAT)
    assert part in {part for part, _ in list_contacts(qpos, FLAT)}
    assert assert_agree(make_variations(Case(qpos))).strike[0, 0, BODY_PARTS.index(part)] > 0


@pytest.mark.parametrize(("start", "direction"), [((0.5, 0), (-1, 0)), ((0.5, 4.6), (0, 1)), ((0.5, -4.6), (0, -1))])
def test_head_against_a_wall(start, direction):
    qpos = move_into_contact(
        make_qpos([*start, 1], yaw=np.arctan2(*direction[::-1])), BLOCKS, direction=(*direction, 0)
    )
    assert [part for part, _ in list_contacts(qpos, BLOCKS)][:1] == ["trunk"]
    assert_agree(make_variations(Case(qpos, BLOCKS)))


@pytest.mark.parametrize(("joint", "side"), [(0, 1), (1, 0), (1, 1), (2, 1), (7, 1), (9, 0)])
def test_joint_at_its_limit(joint, side):
    joints = STAND.copy()
    joints[joint] = load_robot("go2").model.jnt_range[1 + joint, side] + (0.02 if side else -0.02)
    qpos = make_qpos([0, 0, 2], joints)
    assert (make_c_data(qpos, FLAT).nl, list_contacts(qpos, FLAT)) == (1, [])
    assert_agree(make_variations(Case(qpos, target=joints + np.eye(12)[joint] * (2 if side else -2))))


def test_torque_is_zero_until_powered_and_clipped_after():
    state, domain_params, control = make_inputs([Case(make_qpos([0, 0, 2]), target=STAND + 5, strength=0.5)])
    control.powered[:, :4] = False
    for step in make_step_functions():
        torque = np.asarray(step(state, domain_params, control)[1].torque[0])
        assert not torque[:4].any()
        np.testing.assert_allclose(torque[5], 0.5 * np.tile([20.2, 20.2, 38.78], 4), rtol=1e-6)  # moving, so driving


def test_solref_per_environment():
    qpos = move_into_contact(make_qpos([0, 0, 0.4]), FLAT, depth=0.01)
    assert_agree(
        [case for solref in [(0.005, 0.4), (0.04, 1.0), (0, 0)] for case in make_variations(Case(qpos, solref=solref))]
    )


@pytest.mark.parametrize("surface", [FLAT, WAVE], ids=["flat", "wave"])
def test_a_standing_robot_carries_its_weight_and_payload(surface):
    # The bottom of a trough, where the height field's facets stray least from the smooth wave.
    cases = [Case(make_qpos([3.5, 4 / 3, 0.4]), surface, payload=payload, friction=1.0) for payload in (-1, 0, 3)]
    actual, expected = (run_control_steps(step, cases, 200) for step in make_step_functions())
    np.testing.assert_allclose(actual.force[:3, -1, 2], (15.206 + np.array([-1, 0, 3])) * GRAVITY, rtol=0.01)
    np.testing.assert_allclose(actual.qpos[:3, -1, 2], expected.qpos[:3, -1, 2], atol=0.01 if surface is WAVE else 1e-3)


def test_legs_do_not_pass_through_each_other():
    inwards = STAND + np.outer([-1, 1, -1, 1], [0.9, 0, 0]).ravel()

    def find_deepest_contact(step):
        (state, domain_params, control), gaps = make_inputs([Case(make_qpos([0, 0, 20]), target=inwards)]), []
        control.live[1:] = False
        for _ in range(50):
            state, trace = step(state, domain_params, control)
            gaps += [make_c_data(qpos, FLAT).contact.dist.min(initial=1) for qpos in np.asarray(trace.qpos[0])]
        return min(gaps), np.argmax(np.array(gaps) < 0)

    # Which way the feet then slide off each other is chance. Passing through would overlap them by 44 mm.
    actual, expected = map(find_deepest_contact, make_step_functions())
    assert actual[1] == expected[1] > 0
    assert actual[0] == pytest.approx(expected[0], abs=0.005)


def test_an_environment_does_not_depend_on_its_neighbours():
    walking = Case(move_into_contact(make_qpos([0, 0, 0.4]), FLAT), qvel=np.pad([1.0], (0, 17)))
    sprawled = Case(make_qpos([RISER, 0, TREAD + 0.3], roll=2), STAIRS, target=STAND - 1)
    batches = (
        [walking] * NUM_ENVS,
        [walking, sprawled, Case(make_qpos([3, 1, 0.7]), WAVE), Case(make_qpos([0, 0, np.nan]))],
    )
    with_copies, with_neighbours = (run_control_steps(make_step_functions()[0], batch, 50) for batch in batches)
    np.testing.assert_array_equal(with_copies.qvel[0], with_neighbours.qvel[0])


def make_mixed_inputs():
    """Return 8 environments, one warp, that take every branch of the engine between them."""
    crossed = STAND + np.outer([-1, 1, -1, 1], [0.5, 0, 0]).ravel()
    assert "self" in {part for part, _ in list_contacts(make_qpos([0, 0, 2], crossed), FLAT)}
    cases = [
        Case(make_qpos([0, 0, 2], crossed), target=crossed),
        Case(move_into_contact(make_qpos([0, 0, 0.5], roll=np.pi), FLAT), payload=2),
        Case(move_into_contact(make_qpos([RISER, 0, TREAD + 0.6], roll=1.9), STAIRS), STAIRS),
        Case(move_into_contact(make_qpos([3, 1, 0.9]), WAVE), WAVE, friction=0.3),
        *make_variations(Case(move_into_contact(make_qpos([4, 0, 1.6]), SLOPE), SLOPE), 4),
    ]
    state, domain_params, control = jax.tree.map(lambda x: x[:8], make_inputs(cases))
    control.live[-1] = False
    return state, domain_params, control


@pytest.mark.parametrize("form", ["plain_jax", "emulated_cuda"])
def test_the_kernel_matches_its_other_forms(form):
    engine, args = make_engine(), make_mixed_inputs()
    state, trace = (
        jax.jit(jax.vmap(engine.step_env))(*args) if form == "plain_jax" else emulate_cuda(engine.step, *args)
    )
    expected_state, expected_trace = make_step_functions()[0](*args)
    assert np.abs(expected_trace.qvel[0, -1, 6:]).max() > 0.1  # in free fall, only the contact between legs moves them
    np.testing.assert_allclose(trace.qvel, expected_trace.qvel, atol=ONE_STEP_TOL)
    np.testing.assert_allclose(state.qpos, expected_state.qpos, atol=ONE_STEP_TOL * 0.02)
    for field in ("foot_normal", "foot_slide", "force", "moment", "strike", "dropped"):
        np.testing.assert_allclose(getattr(trace, field), getattr(expected_trace, field), **FORCE_TOL, err_msg=field)


@pytest.mark.parametrize("field", ["qpos", "qvel", "target", "push"])
def test_nan_in_any_input_reaches_the_state_of_that_environment_alone(field):
    state, domain_params, control = make_inputs([Case(move_into_contact(make_qpos([0, 0, 0.4]), FLAT))])
    values = {**state._asdict(), **control._asdict()}[field]
    element_count = values.shape[-1]
    values[range(element_count), ..., range(element_count)] = np.nan
    state = jax.device_get(make_step_functions()[0](state, domain_params, control)[0])
    is_finite = np.isfinite(np.concatenate([state.qpos, state.qvel], axis=1)).all(axis=1)
    np.testing.assert_array_equal(is_finite, np.arange(NUM_ENVS) >= element_count)


def test_go1_with_its_soft_feet():
    stand = np.array(load_robot("go1").standing_pose)
    starts = [make_qpos([0, 0, 0.4], stand, roll=roll, yaw=yaw) for roll in (0, np.pi) for yaw in (0, 2)]
    cases = [Case(move_into_contact(qpos, FLAT, depth=0.002, robot="go1"), target=stand) for qpos in starts]
    assert_agree([variation for case in cases for variation in make_variations(case)], name="go1")
