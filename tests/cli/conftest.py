import io
import sys
from dataclasses import dataclass

import pytest

from dslc.cli import main


@dataclass(frozen=True)
class Done:
    status: int
    out: str
    err: str


@pytest.fixture
def dslc_command(capsys, monkeypatch):
    """Runs the command in this process."""

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return Done(main([str(word) for word in words]), *capsys.readouterr())

    return run
