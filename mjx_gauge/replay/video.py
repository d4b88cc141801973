"""An episode of a result as a video. For an episode whose states were kept, this imports no JAX."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mjx_gauge.render.arrows import ACTUAL, COMMANDED
from mjx_gauge.render.camera import Camera
from mjx_gauge.render.captions import add_caption
from mjx_gauge.render.context import require_opengl
from mjx_gauge.render.video_writer import validate_video_output, write_video
from mjx_gauge.replay.recording import Recording
from mjx_gauge.replay.sources import EpisodeSource, StoredEpisodeSource, find_source
from mjx_gauge.world.robot import read_robot
from mjx_gauge.world.terrain import FAR_DISTANCE

FPS = 25
_FINAL_FRAME_DURATION = 0.8  # [s] of the last frame, which shows the final status
_PUSH_LABEL_DURATION = 0.4  # [s] after a push, so that its label can be read
_WHITE = (1, 1, 1)


def save_video(
    folder: str | Path,
    episode_name: str | None,
    path: str | Path,
    *,
    policy: str | Path | None = None,
    width: int = 640,
    height: int = 480,
) -> Recording:
    """Write an episode of a result as a video.

    Args:
        folder: The result directory.
        episode_name: The episode, or None for the worst.
        path: The MP4 or GIF file to write.
        policy: The policy's path or URL, if the episode must be rerun and the stored path does not apply.
        width, height: [pixels]

    Returns:
        The rendered recording. If it has a `difference` from the scored run, every frame shows it.
    """
    source = find_source(Path(folder), episode_name)
    validate_video_output(Path(path))
    require_opengl()
    recording = source.load_recording() or source.simulate(policy, signals=False)
    render_recording(source, recording, Path(path), width, height)
    return recording


def render_recording(
    source: EpisodeSource, recording: Recording, path: Path, width: int = 640, height: int = 480
) -> None:
    """Write a video of a run, with arrows and captions.

    Args:
        source: The episode, which gives the robot and the terrain.
        recording: A run of it.
        path: The MP4 or GIF file to create or replace.
        width, height: [pixels]
    """
    title, push_window = recording.name, (0.0, 0.0)
    if isinstance(source, StoredEpisodeSource):
        title += f": {source.episode.failure}" if source.episode.failure and not recording.difference else ""
        if any(source.episode.push):
            push_window = source.episode.push_window[0], source.episode.push_window[1] + _PUSH_LABEL_DURATION
    with Camera(read_robot(source.robot), source.get_surface(), width, height) as camera:
        write_video(path, _render_frames(camera, recording, title, push_window), FPS)


def render_step(camera: Camera, arrays: dict[str, np.ndarray], step: int) -> np.ndarray:
    """Return the (height, width, 3) image that `camera` renders of `step` of a recording's `arrays`."""
    return camera.shot(arrays["qpos"][step], arrays["command"][step], arrays["lin_vel"][step], arrays["qvel"][step, 5])


def _render_frames(
    camera: Camera, recording: Recording, title: str, push_window: tuple[float, float]
) -> Iterator[np.ndarray]:
    arrays, time = recording.arrays, recording.arrays["time"]
    # A diverged episode ends in states that cannot be rendered, so the last renderable state is repeated.
    is_renderable = (np.abs(np.hstack([arrays["qpos"], arrays["qvel"]])) < 10 * FAR_DISTANCE).all(axis=1)
    rendered_step = np.maximum.accumulate(np.where(is_renderable, np.arange(len(time)), -1))
    frame_times = np.arange(1, math.ceil(time[-1] * FPS - 1e-6)) / FPS
    for step in [*np.searchsorted(time, frame_times - 1e-6), len(time) - 1]:
        image = (
            render_step(camera, arrays, rendered_step[step]) if rendered_step[step] >= 0 else camera.make_blank_image()
        )
        state = recording.status if step == len(time) - 1 else "settling" if arrays["clock"][step] < 0 else ""
        state = state or ("pushed" if push_window[0] <= arrays["clock"][step] < push_window[1] else "")
        labels = [("commanded", COMMANDED), ("actual", ACTUAL), (f"{time[step]:.2f} s", _WHITE), (state, _WHITE)]
        image = add_caption(image, title, labels, recording.difference)
        yield image
    yield from [image] * round(_FINAL_FRAME_DURATION * FPS)
