"""`mjx-gauge replay`: an episode of a result as a video, an NPZ file or a figure."""

import argparse
import re
from pathlib import Path

from mjx_gauge.cli import output, session
from mjx_gauge.errors import InputError
from mjx_gauge.formatting import align_columns, escape_control_characters
from mjx_gauge.render.camera import MAX_SIDE, MIN_SIDE


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", type=Path, metavar="DIR", help="a result's directory")
    parser.add_argument("--episode", metavar="NAME", help="(default: the worst)")
    parser.add_argument("--list", action="store_true", help="name the episodes, worst first")
    parser.add_argument("--out", type=Path, metavar="FILE", help=".mp4 or .gif (default: DIR/videos/NAME.mp4)")
    parser.add_argument("--size", type=_parse_size, default=(640, 480), metavar="WxH", help="(default: 640x480)")
    parser.add_argument("--npz", type=Path, metavar="FILE", help="save the observations, actions and states")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="plot them, as .png, .svg or .pdf")
    parser.add_argument(
        "--policy", "--model-path", metavar="PATH", help="the scored policy, if it has moved or is a server"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def run_command(args: argparse.Namespace) -> None:
    from mjx_gauge.render.context import require_opengl
    from mjx_gauge.render.video_writer import validate_video_output
    from mjx_gauge.replay.plot import save_plot, validate_plot_output
    from mjx_gauge.replay.recording import VIDEOS_DIRECTORY
    from mjx_gauge.replay.sources import find_source, get_result_directory, list_sources
    from mjx_gauge.replay.video import render_recording
    from mjx_gauge.world.robot import read_robot

    if args.list:
        rows = [
            [item.name, escape_control_characters(item.outcome), "-" if item.quality is None else f"{item.quality:.3f}"]
            for item in list_sources(args.result)
        ]
        return print(align_columns([["episode", "status", "quality"], *rows], left_column_count=2))
    source, signals = find_source(args.result, args.episode), bool(args.npz or args.plot)
    default_path = get_result_directory(args.result) / VIDEOS_DIRECTORY / f"{source.name}.mp4"
    video_path = args.out or (None if signals else default_path)
    for path in filter(None, (video_path, args.npz, args.plot)):
        output.validate_output_file(path, overwrite=args.overwrite)
    if args.npz and args.npz.suffix.lower() != ".npz":
        raise InputError(f"{args.npz} should end in .npz.")
    if args.plot:
        validate_plot_output(args.plot)
    if video_path:
        validate_video_output(video_path)
        require_opengl()

    stored = source.load_recording()
    session.print_message(
        f"{source.name}: {escape_control_characters(source.outcome)}."
        + ("" if stored else " It was not kept, so it is simulated again.")
    )
    if signals:
        recording = stored if stored and "action" in stored.arrays else source.simulate(args.policy, signals=True)
        if args.npz:
            recording.save(args.npz)
        if args.plot:
            save_plot(recording, read_robot(source.robot), args.plot)
        for path in filter(None, (args.npz, args.plot)):
            _print_written(path, recording.difference)
        stored = stored or recording
    if video_path:
        recording = stored or source.simulate(args.policy, signals=False)
        render_recording(source, recording, video_path, *args.size)
        _print_written(video_path, recording.difference)


def _print_written(path: Path, difference: str) -> None:
    print(f"Wrote {path}" + (f"\n  {difference}" if difference else ""), flush=True)


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,5})[xX×](\d{1,5})", text)
    if not match or not all(MIN_SIDE <= int(side) <= MAX_SIDE for side in match.groups()):
        raise argparse.ArgumentTypeError(f"must be like 640x480, with sides from {MIN_SIDE} to {MAX_SIDE}, not {text}")
    return int(match[1]), int(match[2])
