"""NumPy models of what the C++ deploy programs do with their configs, which share no code with the readers.

Each is a generator. It is sent a robot state, whose joints are in the SDK's order, and the next action. It yields the
observation of that state, and each motor's target, kp and kd for that action.
"""

import collections

import numpy as np

SDK_JOINTS = [f"{leg}_{part}_joint" for leg in ("FR", "FL", "RR", "RL") for part in ("hip", "thigh", "calf")]


def scatter_to_motors(values, motor_indices):
    result = np.full(12, np.nan)
    result[motor_indices] = values
    return result


def run_unitree(config):
    motor_indices, action_config = config["joint_ids_map"], config["actions"]["JointPositionAction"]
    assert action_config["joint_ids"] is None
    groups = config["observations"]
    groups = {"obs": groups} if "params" in next(iter(groups.values())) else groups
    buffers, last_action, output = {}, np.zeros(12), None
    while True:
        state, action = yield output
        ranges = config["commands"]["base_velocity"]["ranges"]
        values = {
            "base_ang_vel": state["gyro"],
            "projected_gravity": state["gravity"],
            "joint_pos": state["q"][motor_indices],
            "joint_pos_rel": state["q"][motor_indices] - config["default_joint_pos"],
            "joint_vel_rel": state["dq"][motor_indices],
            "last_action": last_action,
            "velocity_commands": np.clip(
                state["command"], *np.transpose([ranges[key] for key in ("lin_vel_x", "lin_vel_y", "ang_vel_z")])
            ),
        }
        observation = []
        for group_name, group in groups.items():
            scale_first, histories = False, []
            for name, term in group.items():
                if name in ("scale_first", "use_gym_history"):
                    scale_first = term if name == "scale_first" else scale_first
                    continue
                if name == "gait_phase":
                    phase = 2 * np.pi * state["time"] / term["params"]["period"]
                    values[name] = np.array([np.sin(phase), np.cos(phase)])
                value = values[name][term["params"].get("asset_cfg", {}).get("joint_ids", slice(None))]
                assert len(term["scale"]) == len(value)
                bounds = term["clip"] or (-np.inf, np.inf)
                value = (
                    np.clip(value * term["scale"], *bounds) if scale_first else np.clip(value, *bounds) * term["scale"]
                )
                length = term["history_length"]
                histories.append(buffers.setdefault((group_name, name), collections.deque([value] * length, length)))
                histories[-1].append(value)
            rows = zip(*histories, strict=True) if group.get("use_gym_history") else histories
            observation += [value for row in rows for value in row]
        last_action, target = action, action * action_config["scale"] + action_config["offset"]
        target = np.clip(target, *np.transpose(action_config["clip"] or [[-np.inf, np.inf]]))
        output = (
            np.concatenate(observation),
            scatter_to_motors(target, motor_indices),
            config["stiffness"],
            config["damping"],
        )


def run_rl_sar(config):
    motor_indices, ages = config["joint_mapping"], config["observations_history"]
    frames, last_action, output = [], np.zeros(config["num_of_dofs"]), None
    while True:
        state, action = yield output
        values = {
            "ang_vel": state["gyro"] * float(config["ang_vel_scale"]),
            "gravity_vec": state["gravity"],
            "commands": state["command"] * config["commands_scale"],
            "dof_pos": (state["q"][motor_indices] - config["default_dof_pos"]) * float(config["dof_pos_scale"]),
            "dof_vel": state["dq"][motor_indices] * float(config["dof_vel_scale"]),
            "actions": last_action,
        }
        frame = [np.clip(values[name], -config["clip_obs"], config["clip_obs"]) for name in config["observations"]]
        assert sum(map(len, frame)) == config["num_observations"]
        frames.insert(0, frame)
        rows = [frames[age] if age < len(frames) else [0 * value for value in frame] for age in ages or [0]]
        rows = zip(*rows, strict=True) if config["observations_history_priority"] == "term" else rows
        last_action = np.clip(action, config["clip_actions_lower"] or -np.inf, config["clip_actions_upper"] or np.inf)
        commands = last_action * config["action_scale"] + config["default_dof_pos"], config["rl_kp"], config["rl_kd"]
        observation = np.concatenate([value for row in rows for value in row])
        output = observation, *(scatter_to_motors(values, motor_indices) for values in commands)
