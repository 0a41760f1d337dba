"""The source's names say one thing each."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_two_classes_share_a_name():
    sources = [path for top in ("service", "policies") for path in (ROOT / top).rglob("*.py")]
    text = "\n".join(path.read_text() for path in sources)
    names = Counter(re.findall(r"^class ([A-Z]\w*)", text, re.MULTILINE))
    assert names["Decision"] == 1
    assert [name for name, count in names.items() if count > 1] == []
