"""The statements of a Program that is being derived, and its new names, indices and temporaries."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from dslc.dtypes import BOOL, DType
from dslc.errors import Span
from dslc.plan.analysis.footprint import is_injective
from dslc.program.bounds import inside, is_rectangular
from dslc.program.build import all_of, const, op, unnamed
from dslc.program.expr import TRUE, Expr, Index, Named, Op, Read, Reduce, Scan, Tensor, walk
from dslc.program.fresh import Fresh
from dslc.program.ir import Program, Statement
from dslc.program.poly import count_of
from dslc.program.prove import Facts
from dslc.program.simplify import Rewrite, normalizer
from dslc.program.sorting import is_key, is_place

_NOTHING = Statement(Tensor("", BOOL, (), "temporary"), 1, (), (), TRUE, Span("", 1, 1, 1, ""), "")


def element(tensor: Tensor, version: int, subscripts: Iterable[Expr]) -> Read:
    """A read that cannot fault: outside the tensor it gives 0."""
    return Read(tensor.dtype, tensor, version, tuple(subscripts), const(0, tensor.dtype))


def in_order(axes: Iterable[Index]) -> tuple[Index, ...]:
    """Each after those that its range uses."""
    return tuple(sorted(axes, key=lambda axis: (len(axis.free), axis.serial)))


class Tape(Fresh):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.facts = Facts(requirement.condition for requirement in program.requirements)
        # New statements say that they derive from this one.
        self.origin = next(reversed(program.statements), _NOTHING)
        self.statements: list[Statement] = []
        self.temporaries: list[Tensor] = []
        self.versions: Counter[Tensor] = Counter()
        self._floats = [each for each in program.parameters if isinstance(each, Tensor) and each.dtype.is_float]
        self._kept: dict[Expr, Expr] = {}
        self._sums: dict[tuple[str, Expr, tuple[Index, ...], Expr], Expr] = {}

    def index(self, name: str, start: Expr, stop: Expr) -> Index:
        """With its range in normal form, or a substitution would make another index of it."""
        return super().index(name, *map(self.substitution({}), (start, stop)))

    def axes_for(self, tensor: Tensor) -> tuple[Index, ...]:
        return self.axes(tensor.shape)

    def length(self, axis: Index) -> Expr:
        count = count_of(axis)
        return count if self.facts.at_most(0, count) else op("max", count, 0)

    def runs(self, axis: Index) -> Expr:
        """The condition that an axis has points. It is taken to hold if all gradients would otherwise be empty."""
        test = op("lt", axis.start, axis.stop)
        is_common = axis.start == const(0) and all(axis.stop in tensor.shape for tensor in self._floats)
        return TRUE if is_common or self.facts.holds(test) else test

    def substitution(self, known: Mapping[Index, Expr]) -> Rewrite:
        return normalizer(self.facts, dict[Expr, Expr](known.items()))

    def renamed(self, axes: Sequence[Index]) -> tuple[tuple[Index, ...], Rewrite]:
        """New indices over the same ranges, so that no index is ever both bound and free in one expression."""
        new: dict[Index, Index] = {}
        for axis in axes:
            move = self.substitution(new)
            new[axis] = self.index(axis.name, move(axis.start), move(axis.stop))
        return tuple(new.values()), self.substitution(new)

    def reduced(self, how: Literal["sum", "any"], value: Expr, axes: tuple[Index, ...], keep: Expr) -> Expr:
        """Gradients that need the same sum get one node, as a norm's weight and its scale do."""
        if (key := (how, value, axes, keep)) not in self._sums:
            bound, move = self.renamed(axes)
            self._sums[key] = Reduce(value.dtype, how, bound, (move(value),), move(keep))
        return self._sums[key]

    def temporary(self, wish: str, dtype: DType, shape: Iterable[Expr]) -> Tensor:
        self.temporaries.append(tensor := Tensor(self.name(wish), dtype, tuple(shape), "temporary"))
        return tensor

    def add(self, statement: Statement) -> None:
        self.versions[statement.tensor] = statement.version
        self.statements.append(statement)
        value = unnamed(statement.value)
        whole = isinstance(value, Op | Reduce | Scan) and value.free == set(statement.axes)
        if whole and statement.guard == TRUE and not statement.accumulate and is_injective(statement, self.facts):
            self._kept.setdefault(value, element(statement.tensor, statement.version, statement.subscripts))

    def store(
        self,
        tensor: Tensor,
        axes: Sequence[Index],
        subscripts: Sequence[Expr],
        value: Expr,
        guard: Expr = TRUE,
        accumulate: Literal["add", "max", "min"] | None = None,
        *,
        goes_on: bool = False,
    ) -> None:
        """A store that cannot fault: outside the tensor it is skipped."""
        guard = all_of([guard, inside(subscripts, tensor.shape, self.facts.given(guard))])
        place = tensor, self.versions[tensor] + 1, tuple(axes), tuple(subscripts)
        self.add(Statement(*place, value, self.origin.span, self.origin.text, guard, accumulate, goes_on=goes_on))

    def latest(self, tensor: Tensor, subscripts: Iterable[Expr]) -> Read:
        return element(tensor, self.versions[tensor], subscripts)

    def known(self, value: Expr) -> Expr:
        """A read of `value`, if a statement has stored it."""
        return self._kept.get(value, value)

    def kept(self, wish: str, value: Expr) -> Expr:
        """A read of `value`, from a new temporary unless a statement has stored it."""
        if value not in self._kept:
            self._kept[value] = self.stored(wish, value)
        return self._kept[value]

    def stored(self, wish: str, value: Expr) -> Expr:
        """A read of `value` from a new temporary. Over ragged ranges none can hold it, and it stays as it is."""
        if not all(map(is_rectangular, value.free)):
            return value
        axes = self._as_read(value)
        tensor = self.temporary(wish, value.dtype, map(self.length, axes))
        subscripts = [self.substitution({})(op("sub", axis, axis.start)) for axis in axes]
        self.store(tensor, axes, subscripts, value)
        return self.latest(tensor, subscripts)

    @staticmethod
    def _as_read(value: Expr) -> list[Index]:
        """The free indices, in the order of the dimensions of the largest tensor that is read."""
        reads = [node for node in walk(value) if isinstance(node, Read)]
        largest = max(reads, key=lambda read: len(read.free), default=None)
        inner = [node for node in walk(*largest.subscripts) if node in value.free] if largest else []
        return sorted(in_order(value.free), key=lambda axis: inner.index(axis) if axis in inner else -1)

    def extract(self, statements: Iterable[Statement], wanted: Callable[[Expr], bool]) -> None:
        """Adds the statements, after giving each wanted node a statement of its own."""
        done: dict[Expr, Expr] = {}
        for self.origin in statements:
            origin = self.origin
            nodes = list(walk(*origin.expressions, stop=done.__contains__))
            names = {node.value: node.name for node in nodes if isinstance(node, Named)}
            whole = unnamed(origin.value) if self.is_definition(origin) else None
            for node in nodes:
                if node not in done:
                    done[node] = new = node.map(done.__getitem__)
                    if node != whole and wanted(node):
                        done[node] = self.kept(names.get(node) or f"{origin.tensor.name}_{label(node)}", new)
            self.add(origin.map(done.__getitem__))

    @staticmethod
    def is_definition(store: Statement) -> bool:
        plain = store.tensor.role == "temporary" and store.guard == TRUE and not store.accumulate
        return plain and store.subscripts == store.axes and store.value.free == set(store.axes)

    def program(self, program: Program) -> Program:
        """`program` with this tape's statements."""
        return replace(
            program, temporaries=(*program.temporaries, *self.temporaries), statements=tuple(self.statements)
        )


def label(node: Expr) -> str:
    if not isinstance(node, Reduce | Scan):
        return "term"
    if is_place(node) or is_key(node):
        return "place" if is_place(node) else "key"
    return node.how if isinstance(node.how, str) else node.how.name
