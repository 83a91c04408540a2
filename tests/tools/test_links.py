"""Every link in the README and the docs leads to a file, and to a heading if it names one."""

import re
from collections import Counter


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them: lower case, without punctuation, and numbered when repeated."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def dead_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_no_link_is_dead(repository):
    pages = [repository / "README.md", *(repository / "docs").rglob("*.md")]
    assert [f"{page.relative_to(repository)}: {link}" for page in pages for link in dead_links(page)] == []


def test_missing_files_and_headings_are_found(tmp_path):
    (page := tmp_path / "a.md").write_text("# `x` y?\n[1](#x-y) [2](a.md#z) [3](b.md)\n```sh\n# z\n```\n")
    assert list(dead_links(page)) == ["a.md#z", "b.md"]
