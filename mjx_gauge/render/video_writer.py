"""Encodes frames as MP4 or GIF."""

import contextlib
import itertools
import subprocess
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mjx_gauge.errors import InputError, import_extra
from mjx_gauge.files import replace_atomically

_CODECS = {
    # H.264 in the form that browsers play, which needs even sides.
    ".mp4": "-vf crop=trunc(iw/2)*2:trunc(ih/2)*2 -c:v libx264 -preset veryfast -pix_fmt yuv420p",
    ".gif": "-vf split[a][b];[a]palettegen=max_colors={colours}[p];[b][p]paletteuse=dither=none",
}


def validate_video_output(path: Path) -> None:
    """Raise InputError if a video cannot be encoded. Call it before simulating.

    Args:
        path: Its suffix must be .mp4 or .gif.
    """
    if path.suffix.lower() not in _CODECS:
        raise InputError(f"{path} should end in .mp4 or .gif.")
    for module in ("imageio_ffmpeg", "PIL"):
        import_extra(module, "plot", "Writing a video")


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float, *, colours: int = 256) -> None:
    """Write a video atomically.

    Args:
        path: An .mp4 or .gif file.
        frames: (height, width, 3) uint8 RGB each.
        fps: [Hz]
        colours: The size of a GIF's palette.
    """
    validate_video_output(path)
    ffmpeg = import_extra("imageio_ffmpeg", "plot", "Writing a video").get_ffmpeg_exe()
    frames = iter(frames)
    first = next(frames)
    source = f"-f rawvideo -pix_fmt rgb24 -s {first.shape[1]}x{first.shape[0]} -r {fps} -i -".split()
    codec = _CODECS[path.suffix.lower()].format(colours=colours).split()
    with replace_atomically(path) as temporary_path:
        argv = [ffmpeg, "-loglevel", "error", *source, *codec, f"file:{temporary_path}"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as encoder:
            assert encoder.stdin
            with contextlib.suppress(BrokenPipeError):  # ffmpeg has exited, and its stderr has the cause
                for frame in itertools.chain([first], frames):
                    encoder.stdin.write(frame.tobytes())
            message = encoder.communicate()[1].decode(errors="replace").strip().partition("\n")[0]
        if encoder.returncode:
            raise OSError(f"Cannot write {path}: ffmpeg exited with status {encoder.returncode}. {message:.300}")
