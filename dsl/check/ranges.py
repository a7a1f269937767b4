"""Infers the ranges that a program leaves out.

Such an index runs to a placeholder at first. Only at the kernel's end are all of its uses and all `require`s known.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum, auto

from dslc.check.mistakes import Echo, Mismatch, Mistake
from dslc.dtypes import I64
from dslc.errors import Span
from dslc.program import build
from dslc.program.expr import Expr, Index, Var
from dslc.program.poly import poly
from dslc.program.text import show
from dslc.syntax import tree


class Weight(IntEnum):
    """A use gives a range only if none of an earlier kind does."""

    PLAIN = auto()
    LEFT_OUT = auto()  # in code that a compile-time condition leaves out
    EXTENDED = auto()  # with a boundary mode


@dataclass(frozen=True)
class Use:
    """A dimension that an index subscripts alone."""

    size: Expr
    tensor: str
    span: Span
    weight: Weight


@dataclass
class _OpenRange:
    index: tree.Name
    live: bool
    uses: list[Use] = field(default_factory=list)
    incomplete: bool = False  # a statement that might have used it is wrong


class Ranges:
    def __init__(self) -> None:
        self._open: dict[Expr, _OpenRange] = {}  # by placeholder
        self._serial = 0

    def index(self, name: str, start: Expr, stop: Expr) -> Index:
        self._serial += 1
        return Index(name, self._serial, start, stop)

    def open_index(self, name: tree.Name, *, live: bool) -> Index:
        placeholder = Var(I64, f"?{self._serial}")
        self._open[placeholder] = _OpenRange(name, live)
        return self.index(name.name, build.const(0), placeholder)

    def note(self, index: Index, use: Use) -> None:
        # An index with a range of its own never has a placeholder: no expression can name one.
        if index.stop in self._open:
            self._open[index.stop].uses.append(use)

    def likely(self, size: Expr) -> Expr:
        """What a dimension that may be a placeholder comes to, by the uses so far. `resolve` checks the others."""
        sizes: dict[Expr, Expr] = {}
        for weight in (Weight.LEFT_OUT, Weight.EXTENDED):
            while size in self._open and size not in sizes and self._settle(sizes, weight):
                pass
        return sizes.get(size, size)

    def __len__(self) -> int:
        return len(self._open)

    def abandon(self, since: int, enclosing: Iterable[Index]) -> None:
        """A statement failed: forgets the indices that it opened, and expects less of those around it."""
        while len(self._open) > since:
            self._open.popitem()
        for index in enclosing:
            if index.stop in self._open:
                self._open[index.stop].incomplete = True

    def resolve(self, equal: Callable[[Expr, Expr], bool]) -> tuple[dict[Expr, Expr], list[Mistake]]:
        """The size that each placeholder stands for, and what is wrong with them."""
        sizes: dict[Expr, Expr] = {}
        for weight in Weight:
            while self._settle(sizes, weight):
                pass
        mistakes = [mistake for entry in self._open.items() for mistake in self._mistakes(*entry, sizes, equal)]
        return dict.fromkeys(self._open, build.const(0)) | sizes, mistakes

    def _settle(self, sizes: dict[Expr, Expr], weight: Weight) -> bool:
        """One pass, which says whether it got further. A temporary's dimension may be a placeholder itself."""
        before = len(sizes)
        for placeholder, entry in self._open.items():
            if placeholder not in sizes and (uses := self._known(entry, sizes, weight)):
                sizes[placeholder] = min(uses, key=lambda pair: pair[0].weight)[1]
        return len(sizes) > before

    def _known(self, entry: _OpenRange, sizes: dict[Expr, Expr], weight: Weight) -> list[tuple[Use, Expr]]:
        uses = [(use, sizes.get(use.size, use.size)) for use in entry.uses if use.weight <= weight]
        return [(use, size) for use, size in uses if size not in self._open]

    def _mistakes(
        self, placeholder: Expr, entry: _OpenRange, sizes: dict[Expr, Expr], equal: Callable[[Expr, Expr], bool]
    ) -> Iterator[Mistake]:
        name, span = entry.index.name, entry.index.span
        if placeholder not in sizes:
            inherited = any(use.size != placeholder for use in entry.uses)
            if entry.live:
                hint = f"it subscripts no dimension alone; give it a range, as in `{name} in start..stop`"
                kind = Echo if entry.incomplete or inherited else Mistake
                yield kind(f"the range of `{name}` is not known", hint, span)
            return
        # A temporary that the index itself gave its shape has no say.
        is_given = any(use.weight < Weight.EXTENDED and use.size != placeholder for use in entry.uses)
        uses = self._known(entry, sizes, Weight.PLAIN if is_given else Weight.EXTENDED)
        size = sizes[placeholder]
        if odd := next((pair for pair in uses if not equal(pair[1], size)), None):
            first = next((pair for pair in uses if equal(pair[1], size)), uses[0])
            notes = tuple((use.span, f"this dimension of `{use.tensor}` is {show(n)}") for use, n in (first, odd))
            hint = f"give it a range, as in `{name} in 0..{show(size)}`"
            if len({number > 0 for _, number in (poly(size) - poly(odd[1])).terms}) == 2:  # or they never are equal
                hint += f", or `require {show(size)} == {show(odd[1])}`"
            yield Mismatch(f"`{name}` subscripts dimensions whose sizes may differ", hint, span, notes)
