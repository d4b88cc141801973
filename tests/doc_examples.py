"""Reads and runs the code blocks of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def read_code_blocks(page, language):
    """Return the fenced blocks in `language` of `page`, a path relative to the repository."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


def run_examples(page, replacements=None):
    """Run the Python blocks of `page` in order, in one namespace, and return a copy of it after each block.

    `replacements` maps string literals of the page, such as a URL, to the values to use instead.
    """
    blocks, namespace, snapshots = read_code_blocks(page, "python"), {"__name__": __name__}, []
    for old, new in (replacements or {}).items():
        assert any(f'"{old}"' in block for block in blocks), f"{page} has no literal {old!r}"
        blocks = [block.replace(f'"{old}"', repr(new)) for block in blocks]
    for block in blocks:
        exec(compile(block, page, "exec"), namespace)
        snapshots.append(dict(namespace))
    return snapshots
