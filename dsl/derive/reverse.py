"""Reverse mode: goes back through the statements of a pure Program, from the gradients of its outputs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from dslc.derive.checkpoints import checkpoints_in
from dslc.derive.expressions import Expressions
from dslc.derive.flows import Flow, merged, scanned_axes
from dslc.derive.items import pulled_together, with_shared_indices
from dslc.derive.reductions import wins
from dslc.derive.shapes import with_roles, without_dead_code
from dslc.derive.sums import Share, add_up, point_at
from dslc.derive.tape import Tape, element
from dslc.dtypes import I64
from dslc.plan.analysis.footprint import covers, determined, disjoint
from dslc.program.bounds import inside, with_fault_guards
from dslc.program.build import all_of, cast, const, op, unnamed
from dslc.program.depth import deep_recursion
from dslc.program.expr import FALSE, TRUE, Expr, Read, Scan, Tensor, rewriter
from dslc.program.fresh import fresh_name, names_of
from dslc.program.ir import Program, Statement, reads_in
from dslc.program.recurrences import is_recurrence
from dslc.program.runaway import without_runaways


class Backward:
    """The Programs that give the gradients of the inputs `wrt`.

    One takes the parameters of `forward`, then its `saved` outputs, then the gradients of some of its outputs.
    """

    def __init__(self, forward: Program, wrt: Collection[str], saved: Sequence[Tensor] = (), name: str = "") -> None:
        self.forward, self.name = forward, name or f"{forward.name}_backward"
        self.saved = tuple(output for output in forward.outputs if output in saved)
        self._programs = cache(self._derived)
        taken = names_of(forward)
        inputs = [entry for entry in forward.parameters if isinstance(entry, Tensor) and entry.name in wrt]
        outputs = [output for output in forward.outputs if output.dtype.is_float]
        self.seeds = {t: replace(t, name=fresh_name(f"d_{t.name}", taken), role="input") for t in outputs}
        self.gradients = {t: replace(t, name=fresh_name(f"d_{t.name}", taken), role="output") for t in inputs}

    def program(self, absent: Collection[str] = ()) -> Program:
        """`absent` names the seeds that are left out, and count as 0."""
        return self._programs(frozenset(absent))

    @deep_recursion()
    def _derived(self, absent: frozenset[str]) -> Program:
        seeds = {output: seed for output, seed in self.seeds.items() if seed.name not in absent}
        tape = Tape(self.forward)
        tape.names |= {tensor.name for tensor in (*seeds.values(), *self.gradients.values())}
        _Reversal(self.forward, seeds, self.gradients, tape).run(self.saved)
        whole = tape.program(replace(self.forward, outputs=(*self.forward.outputs, *self.gradients.values())))
        roles = {t: replace(t, role="input" if t in self.saved else "temporary") for t in self.forward.outputs}
        program = with_roles(whole, roles)
        return without_dead_code(replace(program, name=self.name, parameters=(*program.parameters, *seeds.values())))


@dataclass(frozen=True)
class _Layer:
    """A part of a tensor's gradient. It counts for the elements that no store in `hidden` has overwritten since."""

    tensor: Tensor
    version: int
    is_partial: bool
    hidden: tuple[Statement, ...] = ()


class _Reversal:
    def __init__(
        self, program: Program, seeds: dict[Tensor, Tensor], gradients: dict[Tensor, Tensor], tape: Tape
    ) -> None:
        self._program, self._gradients, self._tape = program, gradients, tape
        self._varying = {(tensor, 0) for tensor in gradients}
        self._expressions = Expressions(tape, self._is_variable)
        self._shares: dict[tuple[Tensor, int], list[Share]] = defaultdict(list)
        self._seeds: dict[Statement, tuple[Expr, Flow]] = {}  # values whose flows have yet to go on to their reads
        self._layers = {output: [_Layer(seed, 0, is_partial=False)] for output, seed in seeds.items()}

    def _is_variable(self, node: Expr) -> bool:
        return isinstance(node, Read) and (node.tensor, node.version) in self._varying

    def run(self, saved: Collection[Tensor]) -> None:
        tape = self._tape
        stores = self._recompute()
        self._expressions.checkpoints = checkpoints = checkpoints_in(stores, saved)
        for at, store in enumerate(tape.statements):
            if isinstance(scan := unnamed(store.value), Scan) and scan in checkpoints:
                tape.statements[at] = replace(store, value=checkpoints[scan].resumed(scan))
        for store in stores:
            keeps = (store.tensor, store.version - 1) in self._varying and not self._replaces_all(store)
            if keeps or self._expressions.varies(store.value):
                self._varying.add((store.tensor, store.version))
        for store, with_it in reversed(pulled_together(stores)):
            self._undo(store)
            self._send_back([self._seeds.pop(each) for each in with_it if each in self._seeds], store)
        for tensor, gradient in self._gradients.items():
            if shares := self._shares[tensor, 0]:
                add_up(shares, gradient, tape)
            else:
                axes = tape.axes_for(gradient)
                tape.store(gradient, axes, axes, const(0, gradient.dtype))
        self._step_from_earlier_states(stores)

    def _step_from_earlier_states(self, stores: Sequence[Statement]) -> None:
        """A recurrence's state is one step from the state before it, which spares the backward pass a scan."""
        recomputed, derived = self._tape.statements[: len(stores)], self._tape.statements[len(stores) :]
        self._tape.statements = statements = []
        for store, statement in zip(stores, recomputed, strict=True):
            step = self._expressions.last_steps.get(unnamed(store.value))
            stepping = replace(statement, value=step) if step else statement
            needed = {read.tensor for read in reads_in(stepping)} - {each.tensor for each in stores}
            statements += [*(each for each in derived if each.tensor in needed), stepping]
            derived = [each for each in derived if each.tensor not in needed]
        statements += derived

    def _recompute(self) -> list[Statement]:
        """Puts the forward statements on the tape. Their faults were reported when they first ran."""
        tape = self._tape
        unchecked = rewriter(lambda node: replace(node, guard=FALSE, span=None) if isinstance(node, Read) else node)
        stores = [store.map(unchecked) for store in with_fault_guards(without_runaways(self._program), tape.facts)]
        tape.extract(stores, lambda node: isinstance(node, Scan) or is_recurrence(node))
        stores = with_shared_indices(tape.statements, tape)
        for at, store in enumerate(stores):
            within = inside(store.subscripts, store.tensor.shape, tape.facts) if store.checked else TRUE
            tape.statements[at] = replace(store, guard=all_of([store.guard, within]))
        return stores

    def _replaces_all(self, store: Statement) -> bool:
        return not store.accumulate and covers([store], self._tape.facts)

    def _undo(self, store: Statement) -> None:
        tape, tensor = self._tape, store.tensor
        layers = self._layers.pop(tensor, [])
        if shares := self._shares.pop((tensor, store.version), []):
            total = tape.temporary(f"d_{tensor.name}", tensor.dtype.widened, tensor.shape)
            is_partial = add_up(shares, total, tape)
            layers.append(_Layer(total, tape.versions[total], is_partial))
        if not layers or (tensor, store.version) not in self._varying:
            return
        tape.origin = store
        if store.accumulate in ("max", "min"):
            flow, layers = self._among_winners(store, layers)
        else:
            layers = [self._readable(layer) for layer in layers]
            flow = self._flow(layers, store)
        if self._expressions.varies(store.value):
            guard = store.guard if store.accumulate else self._is_last(store)
            self._seeds[store] = store.value, flow.then(flow.value, guard)
        if store.accumulate:
            self._layers[tensor] = layers
        elif not self._replaces_all(store):
            self._layers[tensor] = [replace(layer, hidden=(*layer.hidden, store)) for layer in layers]

    def _send_back(self, seeds: Sequence[tuple[Expr, Flow]], origin: Statement) -> None:
        if seeds:
            self._tape.origin = origin
        for read, arrived in self._expressions.pull_all(seeds):
            assert isinstance(read, Read)
            self._shares[read.tensor, read.version].append(Share(read.subscripts, arrived, origin, read.boundary))

    def _overwrites(self, store: Statement, place: Sequence[Expr]) -> Expr | None:
        """The condition that a store reaches an element, if there is a formula for it."""
        axes, move = self._tape.renamed(store.axes)
        subscripts = tuple(map(move, store.subscripts))
        solved = None if scanned_axes(store.guard, *subscripts) else point_at(place, axes, subscripts, self._tape)
        return solved and all_of([solved[1], solved[0](move(store.guard))])

    def _readable(self, layer: _Layer) -> _Layer:
        """Where no formula tells what is hidden, a copy is cleared there."""
        tape = self._tape
        axes = tape.axes_for(layer.tensor)
        if all(self._overwrites(store, axes) is not None for store in layer.hidden):
            return layer
        copy = tape.temporary(f"{layer.tensor.name}_left", layer.tensor.dtype, layer.tensor.shape)
        tape.store(copy, axes, axes, element(layer.tensor, layer.version, axes))
        for store in layer.hidden:
            tape.store(copy, store.axes, store.subscripts, const(0, copy.dtype), store.guard)
        return _Layer(copy, tape.versions[copy], is_partial=True)

    def _flow(self, layers: Sequence[_Layer], store: Statement) -> Flow:
        """The gradient of the element that each point stores to."""
        flows = []
        for layer in layers:
            value = cast(element(layer.tensor, layer.version, store.subscripts), layer.tensor.dtype.widened)
            later = [each for each in layer.hidden if not disjoint(each.subscripts, store.subscripts, self._tape.facts)]
            guard = all_of(op("not", self._overwrites(each, store.subscripts) or FALSE) for each in later)
            flows.append(Flow(frozenset(store.axes), value, guard, value if layer.is_partial else None))
        return merged(flows, self._tape)

    def _is_last(self, store: Statement) -> Expr:
        """Of the points that store to one element, the last gets its gradient."""
        tape, guard = self._tape, store.guard
        settled = determined(store.subscripts, store.subscripts, store.axes, tape.facts)
        for axis in (axis for axis in store.axes if axis not in settled):
            last = tape.temporary(f"{store.tensor.name}_last_{axis.name.strip('.')}", I64, store.tensor.shape)
            everywhere = tape.axes_for(last)
            tape.store(last, everywhere, everywhere, const(I64.smallest))
            tape.store(last, store.axes, store.subscripts, axis, guard, "max")
            guard = all_of([guard, op("eq", tape.latest(last, store.subscripts), axis)])
        return guard

    def _among_winners(self, store: Statement, layers: Sequence[_Layer]) -> tuple[Flow, list[_Layer]]:
        """For `max=` and `min=`: the points that tie share the gradient, with what the element held before."""
        tape, tensor, wide = self._tape, store.tensor, store.tensor.dtype.widened
        axes = tape.axes_for(tensor)
        before, after = (cast(element(tensor, store.version - ago, axes), wide) for ago in (1, 0))
        stored = cast(element(tensor, store.version, store.subscripts), wide)
        won = wins(cast(cast(store.value, tensor.dtype), wide), stored)
        ties = tape.temporary(f"{tensor.name}_ties", I64, tensor.shape)
        tape.store(ties, axes, axes, cast(wins(before, after), I64))
        tape.store(ties, store.axes, store.subscripts, const(1), all_of([store.guard, won]), "add")
        whole = self._flow([self._readable(layer) for layer in layers], replace(store, axes=axes, subscripts=axes))
        share, left = (tape.temporary(f"d_{tensor.name}_{part}", wide, tensor.shape) for part in ("share", "before"))
        tape.store(share, axes, axes, op("div", whole.everywhere(), cast(tape.latest(ties, axes), wide)))
        tape.store(left, axes, axes, op("where", wins(before, after), tape.latest(share, axes), 0))
        value = tape.latest(share, store.subscripts)
        flow = Flow(frozenset(store.axes), value, won, value if whole.is_partial else None)
        return flow, [_Layer(left, 1, is_partial=True)]
