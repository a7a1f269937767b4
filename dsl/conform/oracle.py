"""Runs a Program on Bounds, which gives every result that the language's rules on numbers allow.

An exact element gets a single value. An inexact operation opens the bounds by its permitted error, and the exact
operations after it carry them on: a narrowing cast or a comparison is undecided only where they straddle its step.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dslc.conform.arithmetic import operate
from dslc.conform.bounds import Bounds, hull
from dslc.conform.folds import any_one, bounding, neutral
from dslc.dtypes import I64, Number
from dslc.plan.analysis.scatters import scatter_runs
from dslc.program.accumulation import adds_floats
from dslc.program.combiners import in_source_order
from dslc.program.expr import TRUE, Const, Expr, Index, Named, Op, Read, Reduce, Scan, Var
from dslc.program.ir import Program, Statement
from dslc.reference.elementwise import cast
from dslc.reference.evaluator import Evaluator
from dslc.reference.monoids import Monoid, State, fold, prefixes, to_front
from dslc.reference.places import Place, locate
from dslc.reference.scope import Scope

_MOST_STORES = 1 << 23
_ARITHMETIC = ("add", "sub", "mul", "div")
_Terms = tuple[Tensor, Bounds, Tensor]  # of a store: their offsets, their values, and whether each is surely stored


class Undecidable(Exception):
    """On this data, an inexact value decides the shape of the computation."""


@dataclass(frozen=True)
class Expectation:
    tensors: Mapping[str, Bounds]  # for each output and inout
    faults: frozenset[str]  # the messages of the IndexErrors that a kernel may raise
    must_fault: bool  # a store, or a read that one of `tensors` needs, is certainly out of range
    shows_nan: bool  # a bitcast may meet a NaN, whose bits are free even in reproducible results


def expect(program: Program, tensors: Mapping[str, Tensor], values: Mapping[str, Number]) -> Expectation:
    """What a call must give. Takes the arguments of `dslc.reference.run`, and changes none. Raises Undecidable."""
    oracle = _Oracle(program, {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}, values)
    oracle.run()
    last = {tensor: 0 for tensor in program.interface if tensor.role != "input"}
    last |= {statement.tensor: statement.version for statement in program.statements if statement.tensor in last}
    results = {tensor.name: oracle.memory[tensor, version] for tensor, version in last.items()}
    return Expectation(results, frozenset(oracle.faults), oracle.must_fault, oracle.shows_nan)


class _Oracle(Evaluator):
    must_fault = shows_nan = False
    needed: frozenset[Read] = frozenset()  # by the statement that is running

    def allocate(self) -> None:
        super().allocate()
        self._runs = scatter_runs(self.program)
        self._sums: dict[object, tuple[Bounds, list[_Terms]]] = {}  # for each run, what it found and what it has added
        for (tensor, version), contents in self.memory.items():
            self.memory[tensor, version] = Bounds.of(contents.contiguous(), tensor.dtype).clone()

    def exactly(self, scope: Scope, node: Expr) -> Tensor:
        value: Bounds = scope[node]
        if (value.spread & scope.live).any():
            raise Undecidable("a range or a reset follows an inexact value")
        return cast(value.lo, node.dtype)

    def compute(self, scope: Scope, node: Expr) -> Any:
        match node:
            case Const() | Var() | Index():
                return Bounds.of(super().compute(scope, node), node.dtype)
            case Op():
                self.shows_nan |= node.name == "bitcast" and bool(scope[node.args[0]].nan.any())
                return operate(node.name, node.dtype, *[scope[arg] for arg in node.args])
        return super().compute(scope, node)

    def _ends(self, subscripts: list[Bounds], contents: Bounds, boundary: str | None) -> tuple[Place, Place, Tensor]:
        """The lowest and the highest place that the subscripts allow, and where they allow several."""
        spread = torch.tensor(False)
        for subscript in subscripts:
            spread = spread | subscript.spread if subscript.spread.any() else spread
        lo = locate([subscript.lo for subscript in subscripts], contents.lo.shape, boundary, self.device)
        return lo, locate([subscript.hi for subscript in subscripts], lo.shape, boundary, self.device), spread

    def read(self, scope: Scope, node: Read) -> Bounds:
        contents, fill = self.memory[node.tensor, node.version], scope[node.fill]
        lo, hi, spread = self._ends([scope[subscript] for subscript in node.subscripts], contents, node.boundary)
        outside = ~(lo.inside & hi.inside)
        if outside.any():
            guard = scope[node.guard]
            self.check(scope.live & (guard.hi != 0) & outside, node.tensor, node.span)
            self.must_fault |= node in self.needed and bool((scope.live & (guard.lo != 0) & ~spread & outside).any())
        result = Bounds(node.dtype, *[lo.read(part, other) for part, other in zip(contents, fill, strict=True)])
        if spread.any() and contents.lo.numel():
            everything = any_one(node.dtype)
            somewhere = everything.finish(*fold(everything.combine, list(contents.map(torch.flatten))))
            result = result.unless(spread, somewhere.unless(outside, hull(somewhere, fill)))
        return result

    def monoid(self, node: Reduce | Scan) -> Monoid:
        ordered = isinstance(node, Reduce) and in_source_order(node)
        return bounding(node.how, node.values[0].dtype, node.item, ordered=ordered)

    def point(self, scope: Scope, node: Reduce, monoid: Monoid) -> State:
        operands = [scope[value] for value in node.values]
        if node.how in ("argmax", "argmin"):
            operands.append(scope[node.axes[0]])
        if node.how in ("argmax", "argmin", "mean"):
            operands.append(Bounds.of(1, I64))
        return _point(scope[node.filter], operands, neutral(node.how, node.values[0].dtype), monoid)

    def sorted_key(self, keys: Bounds, kept: Bounds, rank: Bounds, dim: int, length: int) -> Bounds:
        """It rises with each key and with the rank, and falls as more points are kept."""
        lo = super().sorted_key(keys.lo, kept.hi != 0, rank.lo, dim, length)
        hi = super().sorted_key(keys.hi, kept.lo != 0, rank.hi, dim, length)
        return hull(*(Bounds.of(end.clamp(max=keys.dtype.largest), keys.dtype) for end in (lo, hi)))

    def sorted_place(self, keys: Bounds, kept: Bounds, rank: Bounds, dim: int, length: int) -> Bounds:
        place = super().sorted_place(keys.lo, kept.lo != 0, rank.lo, dim, length)
        (is_open,) = to_front([keys.spread | kept.spread], dim, length)
        return Bounds.of(place, I64).unless(
            is_open.any(0) | rank.spread, hull(Bounds.of(0, I64), Bounds.of(length - 1, I64))
        )

    def step(self, scope: Scope, node: Scan, monoid: Monoid, starts: Tensor) -> State:
        operands = [scope[value] for value in node.values]
        if node.how == "linrec":
            operands[2] = operands[2].unless(~starts, Bounds.of(0, node.dtype))
        return monoid.lift(*operands)

    def store(self, scope: Scope, statement: Statement, contents: Bounds) -> None:
        stores = [other for other in self.program.statements if other.tensor == statement.tensor]
        is_result = statement.tensor.role != "temporary" and statement is stores[-1] and statement.guard == TRUE
        self.needed = _needed_reads(statement.value) if is_result else frozenset()
        guard, values = scope[statement.guard], scope[statement.value]
        lo, hi, spread = self._ends([scope[subscript] for subscript in statement.subscripts], contents, None)
        wanted, surely = scope.live & (guard.hi != 0), (guard.lo != 0) & ~spread
        if statement.checked:
            self.check(wanted & ~(lo.inside & hi.inside), statement.tensor, statement.span)
            self.must_fault |= bool((wanted & surely & ~lo.inside).any())
        stored = (wanted & (lo.inside | spread)).expand(scope.shape)
        if not stored.any() or not contents.lo.numel():
            return

        def chosen(grid: Tensor) -> Tensor:
            return grid.expand(scope.shape)[stored]

        first, last = (list(map(chosen, end.coordinates)) for end in (lo, hi))
        points, offsets = _destinations(first, last, lo.shape, int(stored.sum()))
        values = values.map(lambda part: chosen(part)[points])
        terms = self._with_earlier_terms(statement, contents, (offsets, values, chosen(surely)[points]))
        _write(contents.map(lambda part: part.view(-1)), *terms, statement.accumulate)

    def _with_earlier_terms(self, statement: Statement, contents: Bounds, terms: _Terms) -> _Terms:
        """A run of float scatters is one sum. Each takes `contents` back to the start, and adds all terms so far."""
        start = self._runs.get((statement.tensor, statement.version))
        if start is None or not adds_floats(statement):
            return terms
        before, so_far = self._sums.setdefault((statement.tensor, start), (contents.clone(), []))
        for part, old in zip(contents, before, strict=True):
            part.copy_(old)
        so_far.append(terms)
        offsets, values, surely = zip(*so_far, strict=True)
        parts = map(torch.cat, zip(*values, strict=True))
        return torch.cat(offsets), Bounds(statement.value.dtype, *parts), torch.cat(surely)


def _needed_reads(value: Expr) -> frozenset[Read]:
    """Reads that `value` follows whatever the other operands are. Integer arithmetic may cancel, so it is left out."""
    reached, pending = set(), [value]
    while pending:
        if (node := pending.pop()) in reached:
            continue
        reached.add(node)
        match node:
            case Named():
                pending.append(node.value)
            case Op() if node.name == "cast" or (node.dtype.is_float and node.name in _ARITHMETIC):
                pending += node.args
            case Reduce() if node.how in ("sum", "mean") and node.filter == TRUE:
                pending += node.values
    return frozenset(node for node in reached if isinstance(node, Read))


def _point(condition: Bounds, operands: list[Bounds], zero: list[Bounds], monoid: Monoid) -> State:
    if not condition.lo.all():
        operands = [operate("where", a.dtype, condition, a, b) for a, b in zip(operands, zero, strict=True)]
    return monoid.lift(*operands)


def _destinations(lo: list[Tensor], hi: list[Tensor], shape: tuple[int, ...], count: int) -> tuple[Tensor, Tensor]:
    """Each pair of a point's number and the offset of an element that it may store to."""
    points, offsets = torch.arange(count), torch.zeros(count, dtype=torch.int64)
    for first, last, size in zip(lo, hi, shape, strict=True):
        choices = (last - first + 1)[points]
        if choices.sum() > max(count, _MOST_STORES):
            raise Undecidable("the place of a store follows an inexact value")
        source = torch.repeat_interleave(choices)
        steps = torch.arange(len(source)) - (choices.cumsum(0) - choices)[source]
        points = points[source]
        offsets = offsets[source] * size + first[points] + steps
    return points, offsets


def _write(contents: Bounds, offsets: Tensor, values: Bounds, surely: Tensor, accumulate: str | None) -> None:
    offsets, order = offsets.sort()
    values, surely = values.map(lambda part: part[order]), surely[order]
    touched, counts = torch.unique_consecutive(offsets, return_counts=True)
    starts = torch.zeros_like(surely).index_fill(0, counts.cumsum(0) - counts, True)
    old = contents.map(lambda part: part[touched])

    def totals(monoid: Monoid, state: State) -> State:
        state = to_front(state, -1, len(offsets))
        return state if starts.all() else [part[starts.roll(-1)] for part in prefixes(monoid.combine, state, starts)]

    if accumulate:
        how = "sum" if accumulate == "add" else accumulate
        monoid = bounding(how, values.dtype, flushes=True)
        added = totals(monoid, monoid.lift(values.unless(~surely, hull(values, *neutral(how, values.dtype)))))
        total = monoid.finish(*monoid.combine(monoid.lift(operate("cast", values.dtype, old)), added))
        new = operate("cast", contents.dtype, total)
    else:
        monoid = any_one(values.dtype)
        new = monoid.finish(*totals(monoid, monoid.lift(values)))
    if not surely.all():
        new = new.unless(~torch.isin(touched, offsets[surely]), hull(new, old))
    for part, written in zip(contents, new, strict=True):
        part[touched] = written
