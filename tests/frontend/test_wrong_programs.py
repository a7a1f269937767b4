"""Each file in wrong/ ends in its expected report, as `#>` comments. DSLC_UPDATE_EXPECTED=1 rewrites those."""

import os
import re
import textwrap
from pathlib import Path

import pytest

from dslc.check import read
from dslc.errors import CompileError

WRONG = sorted((Path(__file__).parent / "wrong").glob("*.k"))
MARK = "#> "


@pytest.mark.parametrize("path", WRONG, ids=lambda path: path.stem)
def test_report(path):
    content = path.read_text(encoding="utf-8")
    program = content.split(f"\n{MARK}")[0]
    with pytest.raises(CompileError) as raised:
        read(program, path.name)
    report = str(raised.value)
    actual = f"{program}\n{textwrap.indent(report, MARK)}\n"
    if os.environ.get("DSLC_UPDATE_EXPECTED"):
        path.write_text(actual, encoding="utf-8")
    assert actual == content
    assert not re.search(r"\b(NAME|NUMBER|STRING|[LR](PAR|SQB|BRACE))\b|_END|__ANON|Token", report)
