"""The architecture page names real files."""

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
