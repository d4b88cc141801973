"""Take a screenshot of the top of a report for the README. Needs chromium on PATH, and playwright.

mjx-gauge stress --out results/bundled
python docs/make_report_picture.py results/bundled
"""

import argparse
import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from mjx_gauge.report.page import Report

WIDTH = 1000  # [px]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "images" / "report.png")
    args = parser.parse_args()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800})
        page.set_content(Report(args.directory).render_html())
        bottom = page.locator("figure").first.evaluate("figure => figure.getBoundingClientRect().bottom")
        screenshot = page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": bottom + 13})
    palette = Image.open(io.BytesIO(screenshot)).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1000)
    palette.save(args.out, optimize=True)


if __name__ == "__main__":
    main()
