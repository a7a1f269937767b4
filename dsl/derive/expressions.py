"""Takes a gradient from the top of an expression down to the elements that it reads."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from dslc.derive.checkpoints import Checkpoint
from dslc.derive.flows import Flow, merged, summed_down_to
from dslc.derive.recurrences import through_recurrence
from dslc.derive.reductions import through_reduction
from dslc.derive.scans import through_scan
from dslc.derive.tape import Tape
from dslc.derive.terms import Term
from dslc.operations import OPERATIONS
from dslc.program.bounds import inside
from dslc.program.build import cast, const, named, op
from dslc.program.combiners import items
from dslc.program.expr import FALSE, Argument, Expr, Index, Named, Op, Read, Reduce, Scan, walk
from dslc.program.recurrences import is_recurrence
from dslc.program.steering import is_steered


class Expressions:
    """`is_variable` tells the Reads or Arguments whose gradients are wanted."""

    def __init__(self, tape: Tape, is_variable: Callable[[Expr], bool]) -> None:
        self.tape = tape
        self.checkpoints: Mapping[Expr, Checkpoint] = {}  # of the scans that the forward pass kept them for
        # Each recurrence as one step from its earlier states, if its gradient has stored those.
        self.last_steps: dict[Expr, Expr] = {}
        self._is_variable = is_variable
        self._varies: dict[Expr, bool] = {}

    def varies(self, root: Expr) -> bool:
        for node in walk(root, stop=self._varies.__contains__):
            if node not in self._varies:
                below = any(self._varies[child] for child in _carriers(node))
                self._varies[node] = node.dtype.is_float and (below or self._is_variable(node))
        return self._varies[root]

    def pull(self, root: Expr, flow: Flow) -> Iterator[tuple[Expr, Flow]]:
        return self.pull_all([(root, flow)])

    def pull_all(self, roots: Iterable[tuple[Expr, Flow]]) -> Iterator[tuple[Expr, Flow]]:
        """The flow that reaches each variable. The deepest node comes first, and so has heard from all of its users."""
        waiting: dict[Expr, list[Flow]] = {}
        queue: list[tuple[int, int, Expr]] = []
        numbers = itertools.count()

        def send(node: Expr, flow: Flow) -> None:
            if self.varies(node) and flow.guard != FALSE:
                if node not in waiting:
                    heapq.heappush(queue, (-node.depth, next(numbers), node))
                flow = replace(flow, value=cast(flow.value, node.dtype.widened))
                waiting.setdefault(node, []).append(flow)

        def arrived(node: Expr) -> list[Flow]:
            flows = self._by_axes(waiting.pop(node, []))
            return self._by_axes([summed_down_to(flow, node.free, self.tape) for flow in flows])

        for root, flow in roots:
            send(root, flow)
        while queue:
            node = heapq.heappop(queue)[2]
            if is_recurrence(node):  # its items are equally deep
                together: dict[frozenset[Index], dict[int, Flow]] = defaultdict(dict)
                for each in items(node):
                    for flow in arrived(each):
                        together[flow.axes][each.item] = flow
                for flows in together.values():
                    for operand, onward in through_recurrence(node, flows, self):
                        send(operand, onward)
            for flow in arrived(node):
                if self._is_variable(node):
                    yield node, flow
                for operand, onward in self._through(node, flow):
                    send(operand, onward)

    def among(self, variables: Collection[Expr]) -> "Expressions":
        return Expressions(self.tape, variables.__contains__)

    def slopes(self, result: Expr, active: Collection[int]) -> dict[Expr, Expr]:
        """The derivatives of a Combiner's result by these items of its operands, without those that are 0."""
        inner = Expressions(self.tape, lambda node: isinstance(node, Argument) and node.item in active)
        return {node: flow.everywhere() for node, flow in inner.pull(result, Flow(frozenset(), const(1, result.dtype)))}

    def _by_axes(self, flows: list[Flow]) -> list[Flow]:
        groups: dict[frozenset[Index], list[Flow]] = defaultdict(list)
        for flow in flows:
            groups[flow.axes].append(flow)
        return [merged(group, self.tape) for group in groups.values()]

    def _through(self, node: Expr, flow: Flow) -> Iterator[tuple[Expr, Flow]]:
        match node:
            case Named():
                yield node.value, flow.then(named(f"d_{node.name}", flow.value))
            case Op() if is_steered(node):
                yield node.args[1], flow
            case Op():
                rule = OPERATIONS[node.name].derivative
                terms = rule(Term(flow.value), Term(self.tape.known(node)), *map(Term, node.args)) if rule else ()
                for operand, term in zip(node.args, terms, strict=True):
                    if term is not None:
                        yield operand, flow.then(term.value, term.guard)
            case Read() if self.varies(node.fill):
                outside = op("not", inside(node.subscripts, node.tensor.shape, self.tape.facts))
                yield node.fill, flow.then(flow.value, outside)
            case Reduce():
                yield from through_reduction(node, flow, self.tape)
            case Scan():
                yield from through_scan(node, flow, self)


def _carriers(node: Expr) -> tuple[Expr, ...]:
    """The children through which a gradient can pass."""
    match node:
        case Op() if is_steered(node):
            return node.args[1:]
        case Op():
            return node.args if OPERATIONS[node.name].derivative else ()
        case Read():
            return (node.fill,)
        case Reduce() | Scan():
            return node.values
    return node.children
