"""Make the README's animation: a policy on its way to the target on each of the four terrains."""

import argparse
import contextlib
from pathlib import Path

import numpy as np

from mjx_gauge.cli import flags, session
from mjx_gauge.gauge.planner import make_cell_episode
from mjx_gauge.gauge.rig import Rig
from mjx_gauge.gauge.suite import TARGET_GOAL, QualityEpisode, Suite
from mjx_gauge.render.camera import Camera
from mjx_gauge.render.captions import add_caption
from mjx_gauge.render.video_writer import write_video
from mjx_gauge.replay.recorder import record_episodes
from mjx_gauge.replay.video import render_step
from mjx_gauge.world.terrain import LEVELS

TITLES = {"wave": "wave", "slope_fd": "slope", "stairs_fd": "stairs", "obstacle": "obstacles"}
WIDTH, HEIGHT = 208, 176  # [pixels] of each terrain
START, SECONDS, FPS = 1.0, 3.0, 12.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    flags.add_policy_flags(parser)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "images" / "terrains.gif")
    parser.add_argument("--level", type=int, default=8, help="the highest level to show (default: 8)")
    args = parser.parse_args()
    policy, params = session.load_policy_from_args(args)
    suite = Suite(terrains=list(TITLES), frictions=0.9)
    levels = range(1, min(args.level, LEVELS) + 1)
    episodes = [
        make_cell_episode(suite, cell, level, QualityEpisode(0, TARGET_GOAL, 0))
        for cell in suite.cells
        for level in levels
    ]
    trajectories = iter(record_episodes(Rig(policy, suite.rules), params, episodes, signals=False))

    with contextlib.ExitStack() as stack:
        panels = []
        for terrain in suite.terrains:
            by_level = {level: next(trajectories) for level in levels}
            level = max((level for level in levels if by_level[level].status == "reached"), default=1)
            print(f"{terrain.name}: level {level}, {by_level[level].status}")
            camera = stack.enter_context(Camera(policy.contract.robot, terrain.course(level).surface, WIDTH, HEIGHT))
            panels.append((camera, by_level[level].arrays, f"{TITLES[terrain.name]}, level {level}"))

        def render_frame(time: float) -> np.ndarray:
            parts = [
                add_caption(render_step(camera, arrays, int(np.argmin(np.abs(arrays["clock"] - time)))), title)
                for camera, arrays, title in panels
            ]
            return np.hstack([np.pad(part, [(0, 0), (1, 1), (0, 0)], constant_values=255) for part in parts])

        write_video(args.out, map(render_frame, START + np.arange(SECONDS * FPS) / FPS), FPS, colours=64)
    print(f"Wrote {args.out}: {args.out.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
