"""A contract: the observation, action and gains that connect a network to a robot. Loading one needs no JAX."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from mjx_gauge.errors import InputError, prefix_errors
from mjx_gauge.files import format_yaml
from mjx_gauge.policy.command_ranges import RangesByAxis, parse_command_ranges
from mjx_gauge.policy.contract_resolver import PER_JOINT, ContractSelection, list_builtin_contracts, read_source
from mjx_gauge.policy.joint_roles import (
    HeldJoints,
    get_target_ranges,
    parse_joints,
    parse_velocity_joints,
    validate_joint_roles,
)
from mjx_gauge.policy.network_spec import (
    CHECKPOINT_SETTINGS,
    Encoder,
    Inputs,
    NetworkSettings,
    format_inputs,
    parse_wiring,
)
from mjx_gauge.policy.observation_groups import (
    HISTORY_ORDER_KEYS,
    ObservationGroup,
    convert_lags_to_delays,
    get_term_history,
    group_terms,
    parse_history,
)
from mjx_gauge.policy.observation_terms import (
    FOOT_TERMS,
    HISTORY_KEYS,
    JOINT_TERMS,
    MAX_WIDTH,
    Bounds,
    History,
    Term,
    collapse_uniform,
    format_bounds,
    parse_bounds,
    to_serializable,
)
from mjx_gauge.policy.table import format_contract_table
from mjx_gauge.validation import (
    Constraint,
    validate_bool,
    validate_choice,
    validate_dataclass,
    validate_float,
    validate_floats,
    validate_keys,
    validate_list,
    validate_schema,
)
from mjx_gauge.world.model_settings import PHYSICS_DT
from mjx_gauge.world.robot import Robot, read_robot

__all__ = ["ActionFilter", "Contract", "History", "ObservationGroup", "Term", "list_builtin_contracts", "load_contract"]

MAX_CONTROL_DT = 0.1  # [s] the metrics' sampling period
MAX_TERM_COUNT = 1000
_REQUIRED_KEYS = ("robot", "joints", "control_dt", "default_pose", "kp", "kd", "action_scale", "observations")
_CLIP_KEYS = ("action_clip", "target_clip")
_OPTIONAL_KEYS = (
    *("history", "observation_joints", "observation_clip", "action_offset", *_CLIP_KEYS),
    *("action_filter", "command_ranges", *CHECKPOINT_SETTINGS, "network", "encoders", "policy_inputs"),
    *("velocity_joints", "held_joints"),
)
# The keys whose form in a file is not that of `to_serializable`.
_SERIALIZERS: dict[str, Callable[[Any], Any]] = {
    "robot": lambda robot: robot.source,
    "policy_inputs": format_inputs,
    "command_ranges": lambda ranges: {axis: list(limits) for axis, limits in ranges},
    **dict.fromkeys(PER_JOINT, collapse_uniform),
    **dict.fromkeys(("observation_clip", *_CLIP_KEYS), format_bounds),
}


@dataclasses.dataclass(frozen=True)
class ActionFilter:
    """filtered = weight * action + (1 - weight) * the previous filtered action if recursive, else the previous one."""

    weight: Annotated[float, Constraint(validate_float, 0.001, 1)]
    recursive: Annotated[bool, Constraint(validate_bool)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contract(NetworkSettings):
    """The interface between a network and a robot. Per-joint values follow `joints`, the order of the network's action.

    Each field also takes the form that it has in a contract file, so `dataclasses.replace(contract, kp=25)` works.
    """

    robot: Robot
    joints: tuple[str, ...]  # (action_width,) those that the action drives
    control_dt: float  # [s]
    default_pose: tuple[float, ...]  # (action_width,) [rad]
    kp: tuple[float, ...]  # (action_width,) [N m/rad]
    kd: tuple[float, ...]  # (action_width,) [N m s/rad]
    action_scale: tuple[float, ...]  # (action_width,) [rad], or [rad/s] for `velocity_joints`
    observations: tuple[Term, ...]
    history: History = dataclasses.field(default_factory=History)
    observation_joints: tuple[str, ...] | None = None  # the joints of the joint terms, if not `joints`
    observation_clip: Bounds | None = None  # after scaling
    action_offset: tuple[float, ...] | None = None  # (action_width,) overrides the default `zero_action_target`
    action_clip: Bounds | None = None
    action_filter: ActionFilter | None = None
    target_clip: Bounds | None = None  # in the units of `action_scale`
    velocity_joints: tuple[str, ...] | None = None  # those of `joints` whose target is a velocity; in the robot's order
    held_joints: HeldJoints | None = None  # the actuated joints that the action does not drive
    encoders: tuple[Encoder, ...] | None = None  # the policy's other files
    policy_inputs: Inputs | None = None  # the inputs of the policy's own file, if not the observation
    command_ranges: RangesByAxis | None = dataclasses.field(default=None, compare=False)  # no effect on the actions
    name: str = dataclasses.field(default="custom", compare=False)
    source: str = dataclasses.field(default="Python", compare=False)  # its origin and any assumptions

    def __post_init__(self) -> None:
        set_field = functools.partial(object.__setattr__, self)
        set_field("robot", read_robot(self.robot))
        set_field("joints", parse_joints(self.joints, "joints", self.robot))
        set_field("velocity_joints", parse_velocity_joints(self.velocity_joints, self.joints, self.robot))
        set_field("held_joints", HeldJoints.parse(self.held_joints, self.robot))
        validate_joint_roles(self.joints, self.held_joints, self.robot)
        if self.observation_joints is not None:
            observation_joints = parse_joints(self.observation_joints, "observation_joints", self.robot)
            set_field("observation_joints", None if observation_joints == self.joints else observation_joints)
        set_field("control_dt", _parse_control_dt(self.control_dt))
        for name in PER_JOINT:
            if name in _REQUIRED_KEYS or getattr(self, name) is not None:
                low = 0 if name in ("kp", "kd") else -math.inf
                set_field(name, validate_floats(getattr(self, name), name, self.action_width, low))
        set_field("robot", self.robot.adapt_to_pose(self.robot_pose))
        if self.action_offset == self._get_default_offset():
            set_field("action_offset", None)
        if isinstance(self.target_clip, str):
            validate_choice(self.target_clip, "target_clip", ["joint_range"])
            set_field("target_clip", get_target_ranges(self.joints, self.velocity_joints or (), self.robot))
        for name, count in (*((name, self.action_width) for name in _CLIP_KEYS), ("observation_clip", 1)):
            set_field(name, parse_bounds(getattr(self, name), name, count))
        validate_list(self.observations, "observations", "terms, such as `- {term: command}`")
        if len(self.observations) > MAX_TERM_COUNT:
            raise InputError(f"observations has {len(self.observations)} terms. The limit is {MAX_TERM_COUNT}.")
        set_field("history", parse_history(self.history))
        terms = [self._bind_term(Term.parse(entry)) for entry in self.observations]
        set_field("observations", convert_lags_to_delays(terms, self.history))
        if self.action_filter is not None:
            set_field("action_filter", validate_dataclass(self.action_filter, "action_filter", ActionFilter))
        set_field("network", validate_schema(vars(self), "", NetworkSettings, allow_unknown_keys=True).network)
        set_field("command_ranges", parse_command_ranges(self.command_ranges))
        encoders, policy_inputs = parse_wiring(self.encoders, self.policy_inputs, len(self.input_widths))
        set_field("encoders", encoders)
        set_field("policy_inputs", policy_inputs)
        self._validate_observation()

    def _bind_term(self, term: Term) -> Term:
        """Return `term` with its width for this robot and these joints."""
        options, legs = dict(term.options), self.robot.legs
        if options.get("joints"):
            parse_joints(options["joints"], f"Term {term.name}: joints", self.robot)
        if term.name in JOINT_TERMS:
            return term.bind_width(len(self.get_term_joints(term)))
        if term.name in FOOT_TERMS:
            if sorted(options["legs"] or legs) != sorted(legs):
                raise InputError(f"Term {term.name}: legs should have each of {', '.join(sorted(legs))} once.")
            return term.bind_width(len(legs) * (3 if term.name == "foot_position" else 1))
        return term.bind_width(self.action_width) if term.name == "last_action" else term

    def _get_default_offset(self) -> tuple[float, ...]:
        pose = zip(self.joints, self.default_pose, strict=True)
        return tuple(0.0 if joint in (self.velocity_joints or ()) else angle for joint, angle in pose)

    def _validate_observation(self) -> None:
        inputs = [index for index, _ in itertools.groupby(term.input for term in self.observations)]
        if inputs != list(range(len(inputs))):
            raise InputError("List the terms of input 0 first, then those of input 1, and so on.")
        input_count = len(self.policy_inputs or inputs)
        if self.network and self.network.observations and len(self.network.observations) != input_count:
            raise InputError(
                f"network lists {len(self.network.observations)} observation inputs, but "
                f"{'policy_inputs fills' if self.policy_inputs else 'the terms fill'} {input_count}."
            )
        value_count = sum(group.width * (group.past_frame_count + 1) for group in self.observation_groups)
        if value_count > MAX_WIDTH:
            raise InputError(f"The observation and its history hold {value_count} values. The limit is {MAX_WIDTH}.")
        if not self.action_filter and any(dict(term.options).get("filtered") for term in self.observations):
            raise InputError("last_action is `filtered`, but there is no action_filter.")

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], *, name: str = "custom", source: str = "Python") -> "Contract":
        """Validate a contract's mapping.

        Args:
            content: The mapping of a contract file, without `extends`.
            name, source: The contract's name and origin, for messages.

        Returns:
            The contract.
        """
        validate_keys(content, "The contract", _REQUIRED_KEYS, _OPTIONAL_KEYS)
        contract = cls(**content, name=name, source=source)
        shared = content.get("history") or {}
        for term in contract.observations:
            if isinstance(shared, Mapping) and contract.get_history(term).frames > 1:
                validate_keys(
                    {**shared, **dict(term.history)}, f"The history of {term.name}", HISTORY_ORDER_KEYS, HISTORY_KEYS
                )
        return contract

    def to_dict(self) -> dict[str, Any]:
        """Serialise the contract.

        Returns:
            The mapping for a contract file. A function term is written by name and cannot be read back.
        """
        values = {key: getattr(self, key) for key in (*_REQUIRED_KEYS, *_OPTIONAL_KEYS)}
        if self.history == History() and not any(term.history for term in self.observations):
            del values["history"]
        return {
            key: _SERIALIZERS.get(key, to_serializable)(value) for key, value in values.items() if value is not None
        }

    def to_yaml(self) -> str:
        """Serialise the contract as YAML.

        Returns:
            The text of a contract file.
        """
        return format_yaml(self.to_dict())

    def table(self) -> str:
        """Format the contract for a reader.

        Returns:
            A table of the joints, and one of the index range of each observation term.
        """
        return format_contract_table(self)

    def reorder_joints(self, joints: Sequence[str]) -> "Contract":
        """Change the order of the action.

        Args:
            joints: A permutation of `self.joints`.

        Returns:
            A contract in which each joint keeps its pose, gains, scale and limits.
        """
        if sorted(parse_joints(joints, "joints", self.robot)) != sorted(self.joints):
            raise InputError(f"joints should have each of {', '.join(self.joints)} once.")
        indices = [self.joints.index(joint) for joint in joints]
        reordered = {
            name: np.take(value, indices, -1).tolist() for name in PER_JOINT + _CLIP_KEYS if (value := vars(self)[name])
        }
        observed = None if set(self.observation_joints or joints) == set(joints) else self.observation_joints
        return dataclasses.replace(self, joints=tuple(joints), observation_joints=observed, **reordered)

    @property
    def action_width(self) -> int:
        """The number of driven joints, which is less than `robot.nu` if some are held or passive."""
        return len(self.joints)

    @property
    def zero_action_target(self) -> tuple[float, ...]:
        """(action_width,) `action_offset`, or else the default pose, with 0 for `velocity_joints`."""
        return self.action_offset or self._get_default_offset()

    @property
    def training_ranges(self) -> dict[str, tuple[float, ...]]:
        """`command_ranges` as (low, high) by axis; empty if it has none."""
        return dict(self.command_ranges or ())

    @property
    def substeps(self) -> int:
        """The number of physics steps per control step."""
        return round(self.control_dt / PHYSICS_DT)

    @property
    def robot_pose(self) -> np.ndarray:
        """(nu,) the default pose in the robot's joint order, with the held and passive joints [rad]."""
        rest_pose = self.robot.standing_pose or self.robot.model.qpos0[7:]
        return self.to_robot_order(self.default_pose, "pose", rest_pose)

    @property
    def robot_kp(self) -> np.ndarray:
        """(nu,) in the robot's joint order [N m/rad]; 0 for `velocity_joints`."""
        return np.where(self.robot_is_velocity, 0.0, self.to_robot_order(self.kp, "kp"))

    @property
    def robot_kd(self) -> np.ndarray:
        """(nu,) in the robot's joint order [N m s/rad]."""
        return self.to_robot_order(self.kd, "kd")

    @property
    def robot_is_velocity(self) -> np.ndarray:
        """(nu,) bool, in the robot's joint order: whether the joint's target is a velocity."""
        return np.array([joint in (self.velocity_joints or ()) for joint in self.robot.joints])

    def to_robot_order(self, values: Sequence[float], held_key: str | None = None, fill: Any = 0.0) -> np.ndarray:
        """Return (nu,) `values` (action_width,) in the robot's joint order.

        Held joints get their field `held_key`, and the remaining joints get `fill`, () or (nu,).
        """
        result = np.full(self.robot.nu, fill, np.float64)
        result[[self.robot.joints.index(joint) for joint in self.joints]] = values
        if held_key and (held := self.held_joints):
            result[[self.robot.joints.index(joint) for joint in held.joints]] = getattr(held, held_key)
        return result

    def get_term_joints(self, term: Term) -> tuple[str, ...]:
        """Return the joints that a term observes.

        Args:
            term: One of JOINT_TERMS.

        Returns:
            Its option `joints`, or else `observation_joints`, or else `joints`.
        """
        return dict(term.options)["joints"] or self.observation_joints or self.joints

    def get_history(self, term: Term) -> History:
        """Return the contract's history with the overrides of `term`."""
        return get_term_history(term, self.history)

    def get_leg_order(self, term: Term) -> tuple[str, ...]:
        """Return the order of the legs in a term.

        Args:
            term: One of FOOT_TERMS.

        Returns:
            Its option `legs`, or else the order of the joint terms.
        """
        robot, joints = self.robot, self.observation_joints or self.joints
        chains = zip(robot.legs, robot.leg_joints, strict=True)
        leg_by_joint = {robot.joints[index]: leg for leg, chain in chains for index in chain}
        observed_legs = [leg_by_joint[joint] for joint in joints if joint in leg_by_joint]
        return dict(term.options)["legs"] or tuple(dict.fromkeys([*observed_legs, *robot.legs]))

    @functools.cached_property
    def observation_groups(self) -> tuple[ObservationGroup, ...]:
        """The groups of terms. The observation is the concatenation of each group's stacked frames."""
        return group_terms(self.observations, self.history)

    @property
    def input_widths(self) -> tuple[int, ...]:
        """The width of each of the network's observation inputs."""
        inputs = itertools.groupby(self.observation_groups, lambda group: group.terms[0].input)
        return tuple(sum(group.width * group.history.frames for group in groups) for _, groups in inputs)

    @property
    def observation_width(self) -> int:
        return sum(self.input_widths)

    def validate_input_widths(self, widths: tuple[int, ...], network: object) -> None:
        """Reject input `widths` that differ from `input_widths`. `network` is its name in the message."""
        if tuple(widths) != self.input_widths:
            mismatch = f"{network} takes an observation of width {' and '.join(map(str, widths))}"
            may_lack_latent = sum(widths) > self.observation_width and sum(widths) % self.observation_width
            hint = " If another file computes the rest, list it under `encoders`." if may_lack_latent else ""
            raise InputError(f"{mismatch}, but contract {self.name} gives {self.format_width_sum()}.{hint}")

    def format_width_sum(self) -> str:
        """Format the observation's width, for messages.

        Returns:
            For each input, a sum over its terms, such as `command 3 + joint_vel 12 = 15`.
        """
        sums = []
        for index, width in enumerate(self.input_widths):
            parts = [
                f"{term.name} {term.width}" + (f" x {group.history.frames}" if group.history.frames > 1 else "")
                for group in self.observation_groups
                for term in group.terms
                if term.input == index
            ]
            sums.append(f"{' + '.join(parts)} = {width}")
        return "; ".join(sums)


def load_contract(contract: Any, *, robot: Any = None) -> Contract:
    """Read and validate a contract.

    Args:
        contract: A built-in name, a mapping, a Contract, or the path of a contract file, of a deploy config or of an
            ONNX file with metadata.
        robot: A built-in name or the path of a description or an MJCF, which replaces the contract's robot.

    Returns:
        The contract.
    """
    if isinstance(contract, ContractSelection):
        contract, robot = contract.contract, robot or contract.robot
    if isinstance(contract, Contract):
        return contract if robot is None else dataclasses.replace(contract, robot=robot)
    content, name, source = read_source(contract, Path(), robot=robot)
    with prefix_errors(name if isinstance(contract, Mapping) else contract):
        # `from_dict` does not know `extends`, so it would not suggest that key for a typo.
        validate_keys(content, "The contract", _REQUIRED_KEYS, (*_OPTIONAL_KEYS, "extends"))
        return Contract.from_dict(content, name=name, source=source)


def _parse_control_dt(value: Any) -> float:
    substep_count = validate_float(value, "control_dt [s]", PHYSICS_DT, MAX_CONTROL_DT) / PHYSICS_DT
    if not math.isclose(substep_count, round(substep_count), rel_tol=1e-6):  # allows for a value saved as float32
        raise InputError(
            f"control_dt is {value} s, which is not an integer multiple of the {PHYSICS_DT} s physics step. "
            f"The nearest are {math.floor(substep_count) * PHYSICS_DT:g} and {math.ceil(substep_count) * PHYSICS_DT:g}."
        )
    return round(round(substep_count) * PHYSICS_DT, 9)
