"""Identifiers for generated code: the user's own names wherever those are safe."""

import builtins
import itertools
import keyword
import re
import unicodedata
from collections.abc import Collection

from dslc.program.expr import Expr
from dslc.tile import ir, walking

_PYTHON = frozenset([*keyword.kwlist, *keyword.softkwlist, *dir(builtins)])
_LONGEST = 48
_LONGEST_COMMENT = 400


class Names:
    def __init__(self, reserved: Collection[str]) -> None:
        self._taken = {*_PYTHON, *reserved}
        self._numbers: dict[str, itertools.count[int]] = {}

    def new(self, wish: str) -> str:
        plain = unicodedata.normalize("NFKD", wish).encode("ascii", "ignore").decode()
        stem = re.sub(r"[\W_]+", "_", plain)[:_LONGEST].strip("_")
        name = stem = stem if stem[:1].isalpha() else f"v{stem}"
        while name in self._taken:
            name = f"{stem}_{next(self._numbers.setdefault(stem, itertools.count(1)))}"
        self._taken.add(name)
        return name


def names_in(kernel: ir.Kernel) -> set[str]:
    """Those that a new value must not take."""
    steps = list(walking.instructions(kernel.body))
    values = [*(value for step in steps for value in walking.results(step)), *walking.values_in(kernel.body)]
    values += [step.counter for step in steps if isinstance(step, ir.Loop)]
    parameters = (each if isinstance(each, ir.Buffer) else each.value for each in kernel.parameters)
    return {each.name for each in (kernel, kernel.block, *values, *parameters, *kernel.shared, *kernel.axes)}


class Naming:
    """What lowering wishes its expressions to be called."""

    def __init__(self) -> None:
        self.labels: dict[Expr, str] = {}  # values that get a line and a name of their own
        self.hints: dict[Expr, str] = {}  # names for values that turn out to need one
        self.comments: dict[Expr, str] = {}

    def labelled(self, name: str, value: Expr) -> Expr:
        self.labels.setdefault(value, name)
        return value

    def hinted(self, name: str, value: Expr) -> Expr:
        self.hints.setdefault(value, name)
        return value


def comment_lines(text: str) -> list[str]:
    """A user's text, made safe to stand after a `#`."""
    lines = ("".join(c if c.isprintable() else " " for c in line).strip().rstrip("\\") for line in text.splitlines())
    return [line[:_LONGEST_COMMENT] for line in lines if line]
