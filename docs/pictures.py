"""Redraw the pictures of the tour and the course from their own code: python docs/pictures.py"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"^( *)```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def run(page: Path) -> None:
    """Execute a page's Python blocks in order, in one namespace."""
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{block[1]}", "", block[2])
        # The blank lines make a traceback point at the right line of the page.
        blanks = "\n" * text.count("\n", 0, block.start(2))
        exec(compile(blanks + code, page, "exec"), namespace)


def redraw(page: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run(page)
        for picture in Path(folder).glob("*.png"):
            with Image.open(picture) as image:
                few_colours = image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
                few_colours.save(DOCS / "images" / picture.name, optimize=True)


if __name__ == "__main__":
    for page in sys.argv[1:] or [DOCS / "tour.md", *sorted(DOCS.glob("course/*.md"))]:
        redraw(Path(page).resolve())
