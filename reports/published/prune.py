"""Removes the published figures that no page of the manual shows: `make prune`."""

import re
from pathlib import Path

PUBLISHED = Path(__file__).resolve().parent
PROJECT = PUBLISHED.parents[1]

if __name__ == "__main__":
    pages = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]
    manual = "".join(page.read_text("utf-8") for page in pages)
    for figure in sorted(PUBLISHED.glob("*/figures/*.png")):
        if figure.relative_to(PROJECT).as_posix() not in manual:
            report, name = figure.parents[1] / "report.md", f"figures/{figure.name}".encode()
            image = rb"!\[.*\]\(" + re.escape(name) + rb"\)"
            remark = b"*Left out for its size: " + name + b"*"
            report.write_bytes(re.sub(image, remark, report.read_bytes()))
            figure.unlink()
