"""The commands and programs in the README and the docs run as written."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, cli):
    names = {}
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^clearwood (.*)", code, re.MULTILINE) if language == "sh" else []:
            outcome = cli(*shlex.split(line, comments=True))
            assert outcome.code == 0, outcome.err
    assert any(
        len(getattr(value, "classes_", ())) > 1 for value in names.values() if not isinstance(value, type)
    )
