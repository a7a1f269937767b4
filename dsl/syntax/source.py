"""A file's text in one clean form, and the spans that point into it."""

import bisect
import codecs
import itertools
import os
import re
from typing import BinaryIO

from dslc.errors import CompileError, Diagnostic, Span
from dslc.syntax import limits

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # first, since UTF-16's mark is its prefix
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ENCODING_HINT = "save it as UTF-8"


class Source:
    """Text without a byte order mark, whose lines end in `\\n`."""

    def __init__(self, content: str | bytes, file: str) -> None:
        if len(content) > limits.FILE_BYTES:
            message = f"the file is larger than the limit of {limits.FILE_BYTES:,} bytes"
            raise CompileError([Diagnostic(Span(file, 1, 1, 1, ""), message, "split it into several files")])
        text = content if isinstance(content, str) else _decode(content)
        self.file = file
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        lines = self.text.split("\n")
        self._starts = list(itertools.accumulate((len(line) + 1 for line in lines[:-1]), initial=0))
        self._lines = [printable(line) for line in lines]
        if found := re.search("[\0\ud800-\udfff]", self.text):
            raise self.error(found.start(), found.end(), "the file is not text in UTF-8 or UTF-16", _ENCODING_HINT)

    def span(self, start: int, end: int) -> Span:
        """The characters `start..end`, as far as they lie on one line."""
        row = bisect.bisect_right(self._starts, start) - 1
        column, line = start - self._starts[row], self._lines[row]
        return Span(self.file, row + 1, column + 1, max(min(end - start, len(line) - column), 1), line)

    def error(self, start: int, end: int, message: str, hint: str = "") -> CompileError:
        return CompileError([Diagnostic(self.span(start, end), message, hint)])

    def one_line(self, start: int, end: int) -> str:
        """The code in `start..end`, which holds no string, without comments and line breaks."""
        text = re.sub(r"#.*", "", self.text[start:end])
        return re.sub(r"(?<=[(\[]) |,? (?=[)\]])", "", " ".join(text.split()))

    def comment_above(self, start: int) -> str:
        """The comment lines that stand directly above a place."""
        above = (self._lines[row].strip() for row in reversed(range(self.span(start, start).line - 1)))
        comments = list(itertools.takewhile(lambda line: line.startswith("#"), above))
        return "\n".join(line.lstrip("#").removeprefix(" ") for line in reversed(comments))


def read_stream(stream: BinaryIO) -> bytes:
    """Stops one byte past the limit, which is enough for `Source` to refuse the file."""
    return stream.read(limits.FILE_BYTES + 1)


def read_file(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        return read_stream(file)


def printable(line: str) -> str:
    """A line of the same length that is safe to show: tabs and control characters become spaces."""
    return line if line.isprintable() else "".join(char if char.isprintable() else " " for char in line)


def _decode(content: bytes) -> str:
    """Bytes that cannot be decoded become lone surrogates or NULs, so that the error can point at them."""
    encoding = next((encoding for mark, encoding in _MARKS if content.startswith(mark)), None)
    if encoding is None:
        return content.decode("utf-8", "surrogateescape")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        return content[: error.start].decode(encoding) + "\0"
