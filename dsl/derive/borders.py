"""The gradient of reads with a boundary mode, without a scatter.

It is first found for a tensor that is padded as far as the reads reach. Each element then takes its own part of that,
and one near a border also the parts of the places beyond it that it stood in for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dslc.derive.tape import Tape
from dslc.dtypes import I64
from dslc.program.bounds import is_rectangular, within_boundary
from dslc.program.build import all_of, const, on_host, op
from dslc.program.expr import Const, Expr, Index, Op, Reduce, Tensor
from dslc.program.poly import poly
from dslc.program.prove import Facts

_FARTHEST = 8  # beyond an end; an element near a border looks at every such place


@dataclass(frozen=True)
class Reach:
    """How far reads go beyond each end of a dimension."""

    before: int = 0
    after: int = 0

    def __or__(self, other: "Reach") -> "Reach":
        return Reach(max(self.before, other.before), max(self.after, other.after))

    def __bool__(self) -> bool:
        return self.before + self.after > 0


def reach_of(at: Expr, size: Expr, facts: Facts) -> Reach | None:
    """None unless a subscript that leaves its dimension is affine but for quotients, and stays near it."""
    if facts.within(at, size):
        return Reach()
    if not _is_affine(at):
        return None
    steps = range(_FARTHEST + 1) if facts.is_exact(at) else ()
    before = next((step for step in steps if facts.at_most(-step, at)), None)
    after = next((step for step in steps if facts.holds(op("lt", at, op("add", size, step)))), None)
    return None if before is None or after is None else Reach(before, after)


def _is_affine(at: Expr) -> bool:
    def is_plain(atom: Expr) -> bool:
        match atom:
            case Op(name="floordiv", args=(value, Const())):
                return _is_affine(value)
        return is_rectangular(atom) if isinstance(atom, Index) else on_host(atom)

    return all(map(is_plain, poly(at).atoms))


class Padding:
    """`tensor` holds the gradient at each place that reads in this `mode` reach. `shape` is that without padding."""

    def __init__(self, tensor: Tensor, mode: str, reaches: Sequence[Reach], shape: Sequence[Expr], tape: Tape) -> None:
        self.mode, self.reaches = mode, reaches
        self._tensor, self._tape = tensor, tape
        self._tables = {dim: self._beyond(reach, shape[dim]) for dim, reach in enumerate(reaches) if reach}

    def _beyond(self, reach: Reach, size: Expr) -> tuple[Tensor, Tensor]:
        """From entry 1 on: each place outside a dimension, and the element that stands in for it."""
        tape, count = self._tape, const(1 + reach.before + reach.after)
        places, homes = (tape.temporary(f"{self._tensor.name}_{part}", I64, [count]) for part in ("place", "home"))
        entry = tape.index("source", const(0), count)
        after = tape.substitution({})(op("add", size, op("sub", entry, 1 + reach.before)))
        tape.store(places, [entry], [entry], op("where", op("le", entry, reach.before), op("neg", entry), after))
        tape.store(homes, [entry], [entry], within_boundary(self.mode, tape.latest(places, [entry]), size, tape.facts))
        return places, homes

    def own(self, places: Sequence[Expr]) -> Expr:
        shifted = (op("add", at, reach.before) for at, reach in zip(places, self.reaches, strict=True))
        return self._tape.latest(self._tensor, map(self._tape.substitution({}), shifted))

    def folded(self, places: Sequence[Expr]) -> Expr:
        """The sum over the element itself, as source 0 of each dimension, and the places that it stands in for."""
        tape, sources, axes, tests = self._tape, list(places), [], []
        for dim, (beyond, homes) in self._tables.items():
            axes.append(source := tape.index("source", const(0), beyond.shape[0]))
            sources[dim] = op("where", is_own := op("eq", source, 0), places[dim], tape.latest(beyond, [source]))
            tests.append(op("or", is_own, op("eq", tape.latest(homes, [source]), places[dim])))
        return Reduce(self._tensor.dtype, "sum", tuple(axes), (self.own(sources),), all_of(tests))


def border_strips(
    paddings: Sequence[Padding], axes: Sequence[Index], tape: Tape
) -> Iterator[tuple[tuple[Index, ...], tuple[Expr, ...]]]:
    """The axes and subscripts of boxes, which together hold every element that stands in for a place outside."""
    for dim, axis in enumerate(axes):
        depth = max((max(each.reaches[dim].before, each.reaches[dim].after) for each in paddings), default=0)
        if depth:
            depth += any(each.mode == "reflect" for each in paddings)
            inward = tape.index("inward", const(0), op("min", axis.stop, depth))
            for at in (inward, tape.substitution({})(op("sub", op("sub", axis.stop, 1), inward))):
                yield (*axes[:dim], inward, *axes[dim + 1 :]), (*axes[:dim], at, *axes[dim + 1 :])
