"""Draws text on video frames."""

import textwrap
from collections.abc import Iterable

import numpy as np


def add_caption(
    frame: np.ndarray, top: str = "", bottom: Iterable[tuple[str, tuple]] = (), alert: str = ""
) -> np.ndarray:
    """Draw text on a copy of a frame.

    Args:
        frame: (height, width, 3) uint8 RGB.
        top: The title.
        bottom: (text, RGB from 0 to 1) labels for the bottom line.
        alert: Drawn on red under the title.

    Returns:
        The captioned frame.
    """
    from PIL import Image, ImageDraw, ImageFont

    image = Image.fromarray(frame)
    font_size = max(11, min(image.height // 30, image.width // 42))
    draw, font, line_height = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(font_size), round(1.5 * font_size)
    y = 0
    for text, background in ((top, (0, 0, 0, 130)), (alert, (190, 20, 20, 255))):
        for part in textwrap.wrap(text, max(1, int(1.8 * image.width / font_size))):
            draw.rectangle((0, y, image.width, y + line_height - 1), background)
            draw.text((font_size / 2, y + line_height / 2), part, "white", font, anchor="lm")
            y += line_height
    if labels := list(bottom):
        draw.rectangle((0, image.height - line_height, image.width, image.height), (0, 0, 0, 130))
    x = font_size / 2
    for text, colour in labels:
        draw.text(
            (x, image.height - line_height / 2), text, tuple(round(255 * c) for c in colour[:3]), font, anchor="lm"
        )
        x += font.getlength(text) + font_size
    return np.asarray(image)
