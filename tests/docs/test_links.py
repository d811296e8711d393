"""Whatever points into the manual leads somewhere."""

import re
from collections import Counter
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")]
PAGES += PROJECT.glob("reports/published/**/*.md")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them: a repeated one gets a number."""
    titles = re.findall(r"^#+ (.+)$", prose(page), re.M)
    counts = Counter(re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles)
    return {f"{x}-{n}" if n else x for x, count in counts.items() for n in range(count)}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.relative_to(PROJECT).as_posix())
def test_every_relative_link_leads_to_a_file_and_a_heading(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link)] == []


def test_the_pages_that_the_code_names_exist():
    folders = ("uqbench", "methods", "datasets", "benchmarks", "examples", "tests")
    files = [x for name in folders for x in (PROJECT / name).rglob("*.*")]
    text = "".join(x.read_text("utf-8") for x in files if x.suffix in (".py", ".toml"))
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named and [name for name in named if not (PROJECT / name).exists()] == []


def test_the_index_leads_to_every_page():
    index = (PROJECT / "docs/README.md").read_text("utf-8")
    pages = [x.relative_to(PROJECT / "docs").as_posix() for x in PROJECT.glob("docs/**/*.md")]
    assert [page for page in pages if f"]({page})" not in index] == ["README.md"]
