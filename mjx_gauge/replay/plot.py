"""A recording's signals against time."""

from pathlib import Path

import numpy as np

from mjx_gauge.errors import InputError, import_extra
from mjx_gauge.files import replace_atomically
from mjx_gauge.replay.recording import Recording
from mjx_gauge.world.robot import Robot


def validate_plot_output(path: Path) -> None:
    """Raise InputError if a figure cannot be written. Call it before simulating.

    Args:
        path: Its suffix must be .png, .svg or .pdf.
    """
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} should end in .png, .svg or .pdf.")
    import_extra("matplotlib", "plot", "Plotting")


_MAX_LEGEND_SIZE = 10


def _group_joints(robot: Robot) -> dict[str, list[int]]:
    """Divide the joint indices between the figure's three columns, by title."""
    groups = {"hip": ["hip"], "thigh": ["thigh"], "calf": ["shin", "foot"]}
    if robot.wheels:
        groups = {"hip, thigh and trunk": ["hip", "thigh", "trunk"], "calf": ["shin", "foot"], "wheel": ["wheel"]}
    elif "trunk" in robot.joint_parts:
        groups = {"hip and thigh": ["hip", "thigh"], "calf": ["shin", "foot"], "trunk and arm": ["trunk"]}
    return {title: np.flatnonzero(np.isin(robot.joint_parts, parts)).tolist() for title, parts in groups.items()}


def save_plot(recording: Recording, robot: Robot, path: Path) -> None:
    """Plot an episode's velocities, joints, forces, observations and actions against time.

    Args:
        recording: It must have been recorded with `signals`.
        robot: Names and groups the joints.
        path: The .png, .svg or .pdf file to create or replace.
    """
    validate_plot_output(path)
    from matplotlib.figure import Figure

    arrays = {name: np.where(np.abs(x) < 1e6, x, np.nan) for name, x in recording.arrays.items()}  # if it diverged
    time = arrays["time"]
    figure = Figure(figsize=(13, 11), layout="constrained")
    title = "\n".join(filter(None, [f"{recording.name}: {recording.status}", recording.difference]))
    figure.suptitle(title, color="firebrick" if recording.difference else "black", parse_math=False)
    axes = figure.subplots(5, 3, sharex=True)

    actual = np.column_stack([arrays["lin_vel"][:, :2], arrays["qvel"][:, 5]])
    for column, label in enumerate(["vx [m/s]", "vy [m/s]", "yaw rate [rad/s]"]):
        axes[0, column].plot(time, actual[:, column], color="darkorange", linewidth=1, label="actual")
        axes[0, column].plot(time, arrays["command"][:, column], color="green", label="commanded")
        axes[0, column].set_title(label)
    for column, (joint, joints) in enumerate(_group_joints(robot).items()):
        labels = robot.legs if robot.has_quadruped_layout else [robot.joints[index] for index in joints]
        for index, label in zip(joints, labels, strict=True):
            is_wheel = robot.joints[index] in robot.wheels
            values = arrays["qvel"][:, 6 + index] if is_wheel else arrays["qpos"][:, 7 + index]
            axes[1, column].plot(time, values, linewidth=0.8, label=label)
            axes[2, column].plot(time, arrays["torque"][:, index], linewidth=0.8)
        axes[1, column].set_title("wheel speed [rad/s]" if joint == "wheel" else f"{joint} angle [rad]")
        axes[2, column].set_title(f"{joint} torque [N m]")
        if 0 < len(joints) <= _MAX_LEGEND_SIZE and not (column and robot.has_quadruped_layout):
            axes[1, column].legend(ncols=4 if robot.has_quadruped_layout else 2, fontsize="x-small")
    tilt = np.degrees(np.arccos(np.clip(1 - 2 * np.sum(arrays["qpos"][:, 4:6] ** 2, axis=1), -1, 1)))
    base_signals = {"base z [m]": arrays["qpos"][:, 2], "tilt [deg]": tilt, "foot force [N]": arrays["foot_force"]}
    for axis, (label, values) in zip(axes[3], base_signals.items(), strict=True):
        axis.plot(time, values, linewidth=0.8, color=None if values.ndim > 1 else "black")
        axis.set_title(label)
    image_labels = {"observation": "observation", "action": "action", "target": "joint target [rad]"}
    for axis, (name, label) in zip(axes[4], image_labels.items(), strict=True):
        values = arrays[name]
        limit = np.percentile(np.abs(np.nan_to_num(values)), 99) or 1
        extent = (0, time[-1], values.shape[1] - 0.5, -0.5)
        image = axis.imshow(values.T, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", extent=extent)
        image.set_interpolation("nearest")
        figure.colorbar(image, ax=axis, location="bottom", aspect=40)
        axis.set(title=f"{label}, by index", xlabel="time [s]")
    axes[0, 0].legend()
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)
