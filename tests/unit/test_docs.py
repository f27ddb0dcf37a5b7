"""The docs name real files and headings."""

import re

from tests.support.herd import ROOT


def test_every_file_on_the_architecture_page_exists():
    paths = set(
        re.findall(r"`([\w/]+/(?:[\w.]+\.(?:py|tpl))?)`", (ROOT / "docs/architecture.md").read_text())
    )

    assert len(paths) > 20
    assert [
        path
        for path in paths
        if not any((top / path).exists() for top in (ROOT, ROOT / "services/tokenherd"))
    ] == []


def test_every_relative_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    dead = []
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(f"{page.name}: {name}#{anchor}")

    assert dead == []
