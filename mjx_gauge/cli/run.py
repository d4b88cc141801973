"""`mjx-gauge run`: one terrain at a given level."""

import argparse
from pathlib import Path

from mjx_gauge.cli import benchmark, flags, output, session
from mjx_gauge.cli.progress import open_progress_bar
from mjx_gauge.gauge.suite import GOALS, SPAWNS


def configure_parser(parser: argparse.ArgumentParser) -> None:
    benchmark.configure_parser(parser, search=False)
    group = parser.add_argument_group("episodes")
    group.add_argument("--level", type=int, metavar="1..10", help="needed on every terrain but flat")
    group.add_argument("--goals", nargs="+", choices=GOALS, help="(default: the two velocity goals)")
    group.add_argument("--spawn-type", choices=SPAWNS, help="of the velocity goals (default: level_eval)")
    group.add_argument("--record", action="store_true", help="save every episode's signals in DIR/episodes")
    group.add_argument("--save-video", action="store_true", help="save every episode as MP4 in DIR/videos")


def run_command(args: argparse.Namespace) -> None:
    from mjx_gauge.render.context import require_opengl
    from mjx_gauge.render.video_writer import validate_video_output
    from mjx_gauge.replay.recording import RECORDINGS_DIRECTORY, VIDEOS_DIRECTORY

    terrain = flags.get_single_terrain(args, default="flat")
    suite = flags.build_suite(args, terrains=terrain, level=args.level, goals=args.goals, spawn=args.spawn_type)
    suite.terrains[0].course(suite.level)  # rejects a missing level
    subdirectories = [RECORDINGS_DIRECTORY] * args.record + [VIDEOS_DIRECTORY] * args.save_video
    output.validate_output_flags(args, *subdirectories)
    if args.save_video:
        validate_video_output(Path("any.mp4"))
        require_opengl()
    run = benchmark.run_suite(args, suite)
    if subdirectories:
        episode_count = _save_episodes(args, run)
        for subdirectory in subdirectories:
            print(f"Wrote {episode_count} files in {run.directory / subdirectory}")


def _save_episodes(args: argparse.Namespace, run: benchmark.CompletedRun) -> int:
    """Save the recordings and videos that `args` requests, and return the number of episodes."""
    from mjx_gauge.replay.episodes import list_episodes, select_worst_episodes
    from mjx_gauge.replay.recording import RECORDINGS_DIRECTORY, VIDEOS_DIRECTORY
    from mjx_gauge.replay.rerun import rerun_episodes
    from mjx_gauge.replay.sources import ScoredEpisodeSource
    from mjx_gauge.replay.video import render_recording

    directory, results = run.directory, run.results
    records = select_worst_episodes(results, len(list_episodes(results)))
    session.print_message(
        f"Saving {len(records)} episodes, worst first. The results are saved, so Ctrl-C loses only the rest."
    )
    recordings = rerun_episodes(
        results, records, run.policy, run.params, signals=args.record, **flags.get_engine_options(args)
    )
    with open_progress_bar("episodes") as progress:
        for done_count, (record, recording) in enumerate(zip(records, recordings, strict=True), 1):
            if args.record:
                recording.save(directory / RECORDINGS_DIRECTORY / f"{record.name}.npz")
            if args.save_video:
                source = ScoredEpisodeSource(directory, results, record)
                render_recording(source, recording, directory / VIDEOS_DIRECTORY / f"{record.name}.mp4")
            if recording.difference:
                session.print_message(f"{record.name}: {recording.difference}")
            progress(done_count / len(records))
    return len(records)
