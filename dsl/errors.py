"""The errors that users see, and the places in their source that those name."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

_WIDEST = 240  # characters shown of a source line


@dataclass(frozen=True)
class Span:
    """A stretch of one source line. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int
    text: str = field(repr=False)  # the whole line


@dataclass(frozen=True)
class Diagnostic:
    span: Span
    message: str
    hint: str = ""
    notes: tuple[tuple[Span, str], ...] = ()
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        lines = _show(self.span, f"{self.severity}: {self.message}")
        for span, note in self.notes:
            lines += _show(span, f"note: {note}")
        return "\n".join([*lines, f"  hint: {self.hint}"] if self.hint else lines)


def _show(span: Span, message: str) -> list[str]:
    skipped = max(span.column - _WIDEST // 2, 0) if len(span.text) > _WIDEST else 0
    text = span.text[skipped : skipped + _WIDEST]
    caret = (" " * (span.column - 1 - skipped) + "^" * max(span.length, 1))[:_WIDEST]
    return [f"{span.file}:{span.line}:{span.column}: {message}", f"    {text}", f"    {caret}"]


class Error(Exception):
    """The base of dslc's own errors."""


class CompileError(Error):
    """A wrong program."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(tuple(diagnostics))
        self.diagnostics = tuple(diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ArgumentError(Error, ValueError, TypeError):
    """Arguments that the kernel's signature does not admit. Nothing was launched."""


class ToolchainError(Error):
    """A package or program that a backend needs is missing, or failed."""
