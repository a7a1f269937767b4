"""Gives reductions and scans statements of their own, and saves reads that a store would spoil.

Fusion puts back together what belongs together, so that one mechanism serves however a program was written.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

from dslc.plan.context import Context, plain_read, plain_store
from dslc.program.bounds import is_rectangular
from dslc.program.combiners import combiner_of
from dslc.program.expr import Expr, Index, Named, Op, Read, Reduce, Scan, Tensor, walk
from dslc.program.ir import Statement, nodes_in, reads_in


def extract_combining(statements: list[Statement], context: Context) -> list[Statement]:
    """On the general path, only scans are extracted: a reduction can always be a loop where it stands."""
    kinds = (Reduce, Scan) if context.target.fuse else (Scan,)
    return extract(statements, lambda node: isinstance(node, kinds), context)


def save_reads(statements: list[Statement], spoiled: Collection[Read], context: Context) -> list[Statement]:
    """Copies what `spoiled` reads see before it is overwritten: those elements if they are few, else the tensor."""
    by_version: dict[tuple[Tensor, int], list[Read]] = defaultdict(list)
    for read in spoiled:
        by_version[read.tensor, read.version].append(read)
    staged: set[Expr] = set()
    copies: dict[Expr, Tensor] = {}
    for (tensor, version), reads in by_version.items():
        overwrite = next(at for at, s in enumerate(statements) if s.tensor == tensor and s.version > version)
        if can_stage(reads, statements[:overwrite], context):
            staged.update(reads)
            continue
        copy = replace(context.temporary(f"{tensor.name}_before", tensor.dtype, tensor.shape), shape=tensor.shape)
        axes, origin = context.axes_for(tensor), statements[overwrite]
        store = plain_store(copy, 1, axes, axes, plain_read(tensor, version, axes), origin.span, origin.text)
        # As early as can be, since statements before the overwrite may share these reads.
        made = max((at + 1 for at, s in enumerate(statements[:overwrite]) if s.tensor == tensor), default=0)
        statements = [*statements[:made], store, *statements[made:]]
        copies |= dict.fromkeys(reads, copy)
    if not copies:
        return extract(statements, staged.__contains__, context)
    done: dict[Expr, Expr] = {}
    for node in nodes_in(*statements):
        new = node.map(done.__getitem__)
        if isinstance(new, Read) and node in copies:
            new = replace(new, tensor=copies[node], version=1, reported=new.reported or new.tensor)
        done[node] = new
    # The copy of a tensor of rank 0 makes the very read that it saves.
    return [store if store.tensor in copies.values() else store.map(done.__getitem__) for store in statements]


def can_stage(reads: list[Read], before: list[Statement], context: Context) -> bool:
    """Whether reads can be made on their own after the statements `before`, for less than a copy costs."""
    tensor = reads[0].tensor
    ready = {(store.tensor, store.version) for store in before}
    for node in walk(*(child for read in reads for child in read.children)):
        if isinstance(node, Scan | Reduce) or (isinstance(node, Index) and not is_rectangular(node)):
            return False
        if isinstance(node, Read) and node.tensor.role != "input":
            overwritten = any(other == node.tensor and version > node.version for other, version in ready)
            if overwritten or (node.version and (node.tensor, node.version) not in ready):
                return False
    if any(store.tensor.role == "temporary" and store.value in reads for store in before):
        return False  # staged already, to no avail
    gathers = any(isinstance(node, Read) for read in reads for node in walk(*read.subscripts))
    return gathers or sum(context.points(read.free) for read in reads) < context.elements(tensor)


def extract(statements: list[Statement], wanted: Callable[[Expr], bool], context: Context) -> list[Statement]:
    """Replaces each wanted node over rectangular ranges by a read of a new temporary."""
    result: list[Statement] = []
    done: dict[Expr, Expr] = {}
    definitions = {store.tensor.name: store for store in context.program.statements if store.tensor.role == "temporary"}
    for origin in statements:
        nodes = list(walk(*origin.expressions, stop=done.__contains__))
        names = {node.value: node.name for node in nodes if isinstance(node, Named)}
        for node in nodes:
            if node in done:
                continue
            new = node.map(done.__getitem__)
            if wanted(node) and all(map(is_rectangular, new.free)):
                name = names.get(node) or _name(new, origin, whole=node == origin.value)
                store, new = context.stored(name, new, _axes(new, origin), definitions.get(name, origin))
                result.insert(_latest_place(store, result), store)
            elif isinstance(new, Named) and isinstance(new.value, Read) and new.name in definitions:
                new = new.value  # it is read here, and no longer computed
            done[node] = new
        result.append(origin.map(done.__getitem__))
    return result


def _axes(node: Expr, origin: Statement) -> list[Index]:
    """In the statement's order, but a pointwise value is laid out like the largest tensor that it reads."""
    order = list(origin.axes)
    if isinstance(node, Op) and (reads := [part for part in walk(node) if isinstance(part, Read)]):
        subscripts = max(reads, key=lambda read: len(read.free)).subscripts
        inner = [part for part in walk(*subscripts) if isinstance(part, Index)]
        order = [*(axis for axis in order if axis not in inner), *inner]
    return sorted(node.free, key=lambda axis: (order.index(axis) if axis in order else len(order), axis.serial))


def _name(node: Expr, origin: Statement, *, whole: bool) -> str:
    if isinstance(node, Read):
        return f"{node.tensor.name}_before"
    part = combiner_of(node).name if isinstance(node, Reduce | Scan) else "term"
    return f"{origin.tensor.name}_{'value' if whole else part}"


def _latest_place(store: Statement, earlier: list[Statement]) -> int:
    """The end, or else just before the first statement that overwrites what `store` reads, if that is late enough."""
    reads = reads_in(store)
    oldest = {read.tensor: read.version for read in sorted(reads, key=lambda read: -read.version)}
    needed = {(read.tensor, read.version) for read in reads}
    spoils = [at for at, other in enumerate(earlier) if other.version > oldest.get(other.tensor, other.version)]
    ready = max((at for at, other in enumerate(earlier) if (other.tensor, other.version) in needed), default=-1)
    return next((at for at in spoils if at > ready), len(earlier))
