"""What every planning pass consults: facts, estimates of sizes, layouts, and a supply of fresh names."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from dslc.dtypes import I64, DType
from dslc.errors import Span
from dslc.plan.choices import Choices, Picked, Work
from dslc.plan.classes import NARROW_SIZE, NARROW_SPAN, ArgumentClass, Layout
from dslc.plan.estimates import Estimates
from dslc.plan.schedule import Option
from dslc.plan.target import Target
from dslc.program.bounds import is_rectangular
from dslc.program.build import const, on_host, op, product
from dslc.program.expr import Expr, Index, Read, Tensor, Var
from dslc.program.intervals import LARGEST_SIZE, Intervals
from dslc.program.ir import Program, Statement
from dslc.program.poly import extent
from dslc.program.prove import Facts
from dslc.program.simplify import Rewrite, normal, normalizer, tightener

_FIRST_SERIAL = 1 << 32  # above the checker's


class Context:
    def __init__(self, program: Program, arguments: ArgumentClass, target: Target) -> None:
        self.program = program
        self.target = target
        self.assumptions: dict[Expr, None] = {}
        self.unfilled: set[Tensor] = set()
        self.partial: frozenset[Tensor] = frozenset()  # results, as of chunks, that only a later launch takes up
        self.streaming: frozenset[str] = frozenset()  # in a plan to be chained, the statements that go through the data
        self.replayed: Mapping[tuple[Expr, Expr], int] = {}  # ranges whose scans are replayed, with the chunks' length
        self.loops: frozenset[Index] = frozenset()  # the axes of reductions that must not become copies
        self.holding: frozenset[str] = frozenset()  # the statements that hold whole rows in order to update them
        self.interleaved: Mapping[str, str] = {}  # statements whose atomics may mix, each with its run of scatters
        self.keeps_loops = False  # a loop's values stay in registers, even beside those that an earlier loop stored
        self._bounded = arguments.bounded
        self._sizes = {size.name: known for size, known in zip(program.sizes, arguments.sizes, strict=True)}
        self._layouts = dict(zip(program.interface, arguments.layouts, strict=True))
        self._names = {entry.name for entry in (*program.interface, *program.temporaries)}
        self._viewed: dict[Tensor, Tensor] = {}
        self.estimate = Estimates(program, lambda size: self._sizes[size.name].usual or self._sizes[size.name].hint)
        self._lengths: dict[Index, int] = {}
        self._serials = itertools.count(_FIRST_SERIAL)
        self._hinted = Intervals(lambda size: self._sizes[size.name].hint)
        self.intervals = Intervals(lambda size: LARGEST_SIZE if self._sizes[size.name].wide else NARROW_SIZE)
        multiples = [op("eq", op("mod", size, self._sizes[size.name].multiple), 0) for size in program.sizes]
        floors = [op("ge", size, least) for size in program.sizes if (least := self._sizes[size.name].least)]
        self.facts = Facts([*(requirement.condition for requirement in program.requirements), *multiples, *floors])
        self.tightened = tightener(self.facts)
        self.choices = Choices(target.card, {})

    def fork(self, picks: Mapping[str, Option]) -> "Context":
        """A context for one run through the planner, which leaves this one as it is."""
        fork = copy.copy(self)
        fork.choices, fork._serials = Choices(self.target.card, picks), itertools.count(2 * _FIRST_SERIAL)
        fork.assumptions, fork.unfilled, fork._names = dict(self.assumptions), set(self.unfilled), set(self._names)
        fork._layouts, fork._viewed = dict(self._layouts), dict(self._viewed)
        return fork

    def choose(
        self, site: str, options: Mapping[Picked, Work], legal: Callable[[Option], bool] | None = None
    ) -> Picked:
        """How a rewrite offers what is legal. `site` names the choice in a schedule, and so should not need sizes."""
        return self.choices.choose(site, options, legal)

    def is_open(self, site: str) -> bool:
        """Pinned launches do without a newer choice unless they name it, since they may be older than it is."""
        schedule = self.target.schedule
        return not schedule.launches or site in dict(schedule.choices)

    def opts_in(self, site: str, taken: Work, left: Work) -> bool:
        """Offers a rewrite, if its site `is_open`."""
        return self.is_open(site) and self.choose(site, {True: taken, False: left})

    @property
    def launch_bytes(self) -> float:
        """What memory could have moved in the time that one more launch takes."""
        return 2 * self.target.constants.launch * self.target.card.bandwidth

    def length(self, index: Index) -> int:
        """About how many values an index takes, erring high."""
        if index not in self._lengths:
            self._lengths[index] = self.estimate(extent(index))
        return self._lengths[index]

    def points(self, indices: Iterable[Index]) -> int:
        return math.prod(map(self.length, indices))

    def elements(self, tensor: Tensor) -> int:
        return math.prod(map(self.estimate, tensor.shape))

    def bound(self, value: Expr) -> int | None:
        """A number that `value` does not exceed, once `assume` has been told so."""
        return max((self._hinted if self._bounded else self.intervals)(value)[1], 1) if on_host(value) else None

    def longest(self, index: Index) -> int | None:
        return self.bound(extent(index)) if is_rectangular(index) else None

    def equals(self, value: Expr, number: int) -> bool:
        """Whether `value` is that number, be it only for this class of arguments, in which case that is assumed."""
        if isinstance(value, Var) and value.is_size and self._bounded and number > 1:
            known = self._sizes[value.name]
            if known.hint == known.multiple == number:
                self.assumptions[op("eq", value, number)] = None
                return True
        return value == const(number)

    def assume(self, value: Expr, limit: int) -> None:
        """Notes that the plan is right only while `value` is at most `limit`."""
        if self.intervals(value)[1] > limit:
            self.assumptions[op("le", value, limit)] = None

    def narrow(self, length: Expr) -> None:
        """Lets indices into a product of sizes have 32 bits, if this class of arguments allows."""
        if self.intervals(length)[1] > NARROW_SIZE >= (self.bound(length) or LARGEST_SIZE):
            self.assume(length, NARROW_SIZE)
            self.intervals = self.intervals.given(length, (0, NARROW_SIZE))

    def layout(self, tensor: Tensor) -> Layout:
        if tensor not in self._layouts:
            elements = product(tensor.shape)
            wide = (self.bound(elements) or LARGEST_SIZE) > NARROW_SPAN
            if not wide:
                self.assume(elements, NARROW_SPAN)
            rank = len(tensor.shape)
            self._layouts[tensor] = Layout(rank, rank - 1 if rank else None, self.target.card.access_bytes, wide)
        return self._layouts[tensor]

    def view(self, tensor: Tensor, shape: tuple[Expr, ...]) -> Tensor:
        """A contiguous tensor's elements in another shape."""
        view = replace(tensor, shape=shape)
        self._layouts[view] = replace(self.layout(tensor), dense=len(shape), unit=len(shape) - 1)
        self._viewed[view] = self.storage(tensor)
        return view

    def storage(self, tensor: Tensor) -> Tensor:
        """The tensor itself, or the one that it is a view of."""
        return self._viewed.get(tensor, tensor)

    def unit_dim(self, tensor: Tensor) -> int | None:
        """The dimension along which elements are next to each other, or most likely are."""
        last = len(tensor.shape) - 1 if tensor.shape else None
        unit = last if tensor.role == "temporary" else self.layout(tensor).unit
        return last if unit is None else unit

    def substitution(self, replacements: Mapping[Index, Expr]) -> Rewrite:
        return normalizer(self.facts, dict[Expr, Expr](replacements.items()))

    def op(self, name: str, *operands: Expr | int) -> Expr:
        """An operation on normal operands, itself in normal form."""
        return normal(op(name, *operands), self.facts)

    def index(self, name: str, stop: Expr | int, start: Expr | int = 0) -> Index:
        """With its range in normal form, or a substitution would make another index of it."""
        normalize = self.substitution({})
        start, stop = (normalize(bound) if isinstance(bound, Expr) else const(bound) for bound in (start, stop))
        return Index(name, next(self._serials), start, stop)

    def axes_for(self, tensor: Tensor) -> tuple[Index, ...]:
        return tuple(self.index("ijklmn"[dim % 6], size) for dim, size in enumerate(tensor.shape))

    def temporary(self, name: str, dtype: DType, shape: Sequence[Expr]) -> Tensor:
        numbered = (f"{name}{number}" for number in itertools.count(2))
        name = next(free for free in itertools.chain([name], numbered) if free not in self._names)
        self._names.add(name)
        shape = [size if self.facts.at_most(0, size) else op("max", size, 0) for size in shape]
        return Tensor(name, dtype, tuple(shape), "temporary")

    def free_names(self, tensors: Iterable[Tensor]) -> None:
        """Lets new temporaries take the names of those that no statement uses any more."""
        self._names -= {tensor.name for tensor in tensors}

    def scratch(self, name: str, dtype: DType, shape: Sequence[Expr]) -> Tensor:
        """A temporary that needs no zeros, since no element matters before it is written."""
        self.unfilled.add(tensor := self.temporary(name, dtype, shape))
        return tensor

    def stored(self, name: str, value: Expr, axes: Sequence[Index], origin: Statement) -> tuple[Statement, Read]:
        """A statement that keeps `value` in a new temporary over `axes`, and the read that gives it back."""
        tensor = self.temporary(name, value.dtype, [extent(axis) for axis in axes])
        subscripts = tuple(self.op("sub", axis, axis.start) for axis in axes)
        store = plain_store(tensor, 1, axes, subscripts, value, origin.span, origin.text)
        return store, plain_read(tensor, 1, subscripts)


def plain_read(tensor: Tensor, version: int, subscripts: Sequence[Expr]) -> Read:
    """A read that never faults."""
    assert all(subscript.dtype == I64 for subscript in subscripts)
    return Read(tensor.dtype, tensor, version, tuple(subscripts), const(0, tensor.dtype))


def plain_store(
    tensor: Tensor, version: int, axes: Sequence[Index], subscripts: Sequence[Expr], value: Expr, span: Span, text: str
) -> Statement:
    """A store that never faults."""
    return Statement(tensor, version, tuple(axes), tuple(subscripts), value, span, text, checked=False)
