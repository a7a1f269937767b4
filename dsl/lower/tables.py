"""Histograms that a block counts on its own, and adds to the tensor once."""

from dataclasses import replace

from dslc.dtypes import I32
from dslc.lower.arithmetic import convert, index_op
from dslc.lower.expressions import Lowering
from dslc.lower.memory import offset
from dslc.lower.scope import Scope
from dslc.plan.launch.private import counts, is_persistent
from dslc.program.build import all_of, cast, const, op
from dslc.program.expr import Expr, Tensor
from dslc.tile.ir import Access, Atomic, Barrier, Buffer, Carried, Histogram, Load, Position, Store


class Table:
    """In shared memory if the backend has atomics there, and else a tile that the Histogram instruction adds to."""

    def __init__(self, lowering: Lowering, tensor: Tensor, root: Scope) -> None:
        builder, context = lowering.builder, lowering.context
        self._lowering, self._tensor, self._root = lowering, tensor, root
        planned = lowering.stage.private[tensor]
        bins, row, self._cells = planned.count, planned.row, planned.cells
        self._first = offset(lowering, tensor, [*row, *[const(0)] * (len(tensor.shape) - len(row))], root)
        threads = min(bins, lowering.stage.threads)
        self._axis = builder.axis(f"{tensor.name}_bin", bins // threads, threads)
        self._bins = builder.labelled("bins", Position(self._axis))
        stores = [store for store in lowering.stage.group.statements if store.tensor == tensor]
        self._step = stores[0].value if counts(stores) else None
        dtype = tensor.dtype if self._step is None else I32
        self._totals = builder.value(f"{tensor.name}_totals", dtype, [self._axis])
        self._is_carried = is_persistent(lowering.stage.private) and not context.target.features.shared_atomics
        self._update: Expr = self._totals if self._is_carried else const(0, I32)
        self._shared = None
        if context.target.features.shared_atomics:
            self._shared = Buffer(builder.names.new(f"{tensor.name}_table"), dtype, 16, True, "shared", bins)
            builder.shared.append(self._shared)
            root.body += [Store(Access(self._shared, self._bins), const(0, dtype)), Barrier()]

    def add(self, atomic: Atomic, scope: Scope) -> None:
        within = convert(index_op("sub", atomic.access.offset, self._first), I32)
        place = Access(atomic.access.buffer, within, atomic.access.mask)
        if self._shared:
            value = atomic.value if self._step is None else const(1, I32)
            scope.body.append(Atomic(replace(place, buffer=self._shared), value, "add"))
        else:
            found = self._lowering.builder.value(f"{self._tensor.name}_found", I32, [self._axis])
            scope.body.append(Histogram(found, place.offset, place.mask))
            self._update = op("add", self._update, found)

    def carried(self) -> list[Carried]:
        return [Carried(self._totals, const(0, I32), self._update)] if self._is_carried else []

    def flush(self) -> None:
        lowering, root = self._lowering, self._root
        if self._shared:
            root.body += [Barrier(), Load(self._totals, Access(self._shared, self._bins))]
        totals = self._totals if self._shared or self._is_carried else self._update
        size = convert(lowering.wide(self._cells, root), I32)
        mask = all_of([op("lt", self._bins, size), op("ne", totals, 0)])
        value = cast(totals, self._tensor.dtype)
        value = value if self._step is None else op("mul", value, self._step)
        place = Access(lowering.builder.buffer(self._tensor), index_op("add", self._first, self._bins), mask)
        root.body.append(Atomic(place, value, "add"))
