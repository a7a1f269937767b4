"""The ways in which a Program can run on shards of its tensors, and the Program of one shard."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dslc.derive.shapes import with_tensors
from dslc.dtypes import BF16, F16, F32, F64, I32, I64
from dslc.program.build import cast, const, on_host, op, product, unnamed
from dslc.program.depth import deep_recursion
from dslc.program.expr import TRUE, Const, Expr, Index, Op, Read, Reduce, Scan, Tensor, Var, rewriter, walk
from dslc.program.fresh import Fresh
from dslc.program.ir import Program, Statement, nodes_in, reads_in
from dslc.program.prove import Facts
from dslc.program.signature import LEADING
from dslc.program.text import show

_Dimension = tuple[Tensor, int]
_Access = tuple[Tensor, tuple[Expr, ...]]
# A collective's `max` may lose a NaN, and so floats are only summed.
_COLLECTED = {"sum": (F16, BF16, F32, F64, I32, I64), "max": (I32, I64), "min": (I32, I64)}


@dataclass(frozen=True, eq=False)
class Rule:
    """Every tensor that is in neither mapping is replicated."""

    size: Expr
    indices: frozenset[Index]
    dims: Mapping[str, int]  # the tensors that are split, temporaries too
    partials: Mapping[str, str]  # the outputs of which each shard gives a part, and how the parts combine

    def describe(self, program: Program) -> str:
        split = ", ".join(f"{t.name} on {self.dims[t.name]}" for t in program.interface if t.name in self.dims)
        size = f"a dimension of {show(self.size)}" if isinstance(self.size, Const) else show(self.size)
        return f"{size}: {split}" + "".join(f"; {name} is a partial {how}" for name, how in self.partials.items())


@deep_recursion()
def sharding_rules(program: Program) -> list[Rule]:
    facts = Facts(rule.condition for rule in program.requirements)
    accesses = [(read.tensor, read.subscripts) for read in reads_in(*program.statements)]
    accesses += [(store.tensor, store.subscripts) for store in program.statements]
    families: dict[Index | _Dimension, frozenset[Index | _Dimension]] = {}

    def join(*members: Index | _Dimension) -> None:
        family = frozenset(members).union(*(families.get(member, ()) for member in members))
        families.update(dict.fromkeys(family, family))

    for tensor, subscripts in accesses:
        for dim, (at, size) in enumerate(zip(subscripts, tensor.shape, strict=True)):
            if isinstance(at, Index) and at.start == const(0) and facts.equal(at.stop, size):
                join(at, (tensor, dim))
    join(*((tensor, 0) for tensor in (*program.interface, *program.temporaries) if tensor.shape[:1] == (LEADING,)))
    places = ((tensor, dim) for tensor in program.interface for dim in range(len(tensor.shape)))
    found = dict.fromkeys(families[place] for place in places if place in families)
    return [rule for family in found if (rule := _rule(program, accesses, family))]


def _rule(program: Program, accesses: Sequence[_Access], family: frozenset[Index | _Dimension]) -> Rule | None:
    indices = frozenset(member for member in family if isinstance(member, Index))
    places = [member for member in family if not isinstance(member, Index)]
    dims = {tensor.name: dim for tensor, dim in places}
    if len(dims) < len(places) or any(t.name in dims and at[dims[t.name]] not in indices for t, at in accesses):
        return None
    nodes = nodes_in(*program.statements)
    if any(isinstance(node, Scan) and node.along in indices for node in nodes):
        return None
    sizes = [tensor.shape[dims[tensor.name]] for tensor in program.interface if tensor.name in dims]
    if LEADING in sizes and any(_as_values(program, indices, dims)):
        return None  # a shard's rows are no one stretch of all rows
    kinds = {(store.tensor, _kind(store, indices, dims)) for store in program.statements}
    partials = {tensor.name: kind for tensor, kind in kinds if kind and kind != "whole"}
    read = {node.tensor for node in nodes if isinstance(node, Read)}
    for tensor, kind in kinds:
        is_final = tensor.role == "output" and tensor not in read and kind == partials.get(tensor.name)
        if kind is None or (tensor.name in partials and not (is_final and tensor.dtype in _COLLECTED[kind])):
            return None
    ordered = {tensor.name: partials[tensor.name] for tensor in program.outputs if tensor.name in partials}
    return Rule(LEADING if LEADING in sizes else sizes[0], indices, dims, ordered)


def _as_values(program: Program, indices: frozenset[Index], dims: Mapping[str, int]) -> Iterator[Expr]:
    """The uses of the indices as anything but the subscript of a split dimension."""
    uses: list[Expr] = []
    for store in program.statements:
        uses += [store.guard, store.value, *_unsplit_subscripts(store.tensor, store.subscripts, dims)]
    for node in nodes_in(*program.statements):
        if isinstance(node, Read):
            uses += [node.fill, node.guard, *_unsplit_subscripts(node.tensor, node.subscripts, dims)]
        else:
            uses += [*node.values, node.filter] if isinstance(node, Reduce) else node.children
    return (use for use in uses if use in indices)


def _unsplit_subscripts(tensor: Tensor, subscripts: Sequence[Expr], dims: Mapping[str, int]) -> list[Expr]:
    return [at for dim, at in enumerate(subscripts) if dim != dims.get(tensor.name)]


def _kind(store: Statement, indices: frozenset[Index], dims: Mapping[str, int]) -> str | None:
    """Whether each shard can store whole values, or parts of a sum, max or min, or neither."""
    axes = [axis for axis in store.axes if axis in indices]
    reductions = [node for node in nodes_in(store) if isinstance(node, Reduce) and not indices.isdisjoint(node.axes)]
    if len(axes) + sum(len(indices.intersection(node.axes)) for node in reductions) > 1:
        return None
    if axes and store.tensor.name not in dims:
        return "sum" if store.accumulate == "add" else None
    if not reductions:
        return "whole"
    [node] = reductions
    if node in walk(*store.axes, store.guard, *store.subscripts):
        return None
    if node.how == "sum" or (node.how == "mean" and _count(node)):
        return "sum" if store.accumulate in (None, "add") and _is_multiple(store.value, node) else None
    return (
        str(node.how) if node.how in ("max", "min") and not store.accumulate and unnamed(store.value) == node else None
    )


def _count(node: Reduce) -> Expr | None:
    """Of a reduction's points, if the host knows it."""
    known = node.filter == TRUE and all(on_host(axis.start) and on_host(axis.stop) for axis in node.axes)
    return product(op("max", op("sub", axis.stop, axis.start), 0) for axis in node.axes) if known else None


def _is_multiple(value: Expr, total: Expr) -> bool:
    match unnamed(value):
        case Op(name="cast", args=(inner,)) if (
            inner.dtype.kind == value.dtype.kind and inner.dtype.size >= value.dtype.size
        ):
            return _is_multiple(inner, total)
        case Op(name="neg", args=(inner,)):
            return _is_multiple(inner, total)
        case Op(name="mul" | "div", args=(inner, factor)) if on_host(factor):
            return _is_multiple(inner, total)
        case Op(name="mul", args=(factor, inner)) if on_host(factor):
            return _is_multiple(inner, total)
    return unnamed(value) == total


@dataclass(frozen=True)
class Shard:
    """Its sizes keep their global values. A split `...` is the exception: `rows` then names the global count."""

    program: Program
    firsts: Mapping[Rule, str]  # the sizes that say where each rule's stretch starts
    lengths: Mapping[Rule, str]
    rows: str | None


@deep_recursion()
def shard_of(program: Program, rules: Sequence[Rule]) -> Shard:
    fresh, split = Fresh(program), [rule for rule in rules if rule.size != LEADING]
    lengths, firsts = ({rule: Var(I64, fresh.name(name)) for rule in split} for name in ("length", "first"))
    rows = [Var(I64, fresh.name("rows"))] * (len(split) < len(rules))
    known: dict[Expr, Expr] = {LEADING: rows[0]} if rows else {}
    local: dict[Expr, Index] = {}
    for rule in rules:
        for index in sorted(rule.indices, key=lambda index: index.serial):
            own = fresh.index(index.name, const(0), lengths[rule]) if rule in lengths else index
            known[index] = op("add", firsts[rule], own) if rule in firsts else own
            local[known[index]] = own

    def places(tensor: Tensor, subscripts: Sequence[Expr]) -> tuple[Expr, ...]:
        dims = {rule.dims.get(tensor.name) for rule in rules}
        return tuple(local[at] if dim in dims else at for dim, at in enumerate(subscripts))

    def localized(node: Expr) -> Expr:
        if isinstance(node, Read):
            return replace(node, subscripts=places(node.tensor, node.subscripts))
        if isinstance(node, Reduce):
            return replace(node, axes=tuple(local.get(axis, axis) for axis in node.axes))
        return node

    def as_sum(node: Expr) -> Expr:
        if isinstance(node, Reduce) and node.how == "mean" and known.keys() & node.axes and (count := _count(node)):
            return op("div", replace(node, how="sum"), cast(count, node.dtype))
        return node

    def shrunk(tensor: Tensor) -> Tensor:
        own = {rule.dims.get(tensor.name): lengths[rule] for rule in split}
        return replace(tensor, shape=tuple(own.get(dim, size) for dim, size in enumerate(tensor.shape)))

    rewrite, summed = rewriter(localized, known), rewriter(as_sum)
    moved = (store.map(summed).map(rewrite) for store in program.statements)
    statements = tuple(
        replace(s, axes=tuple(local.get(axis, axis) for axis in s.axes), subscripts=places(s.tensor, s.subscripts))
        for s in moved
    )
    part = replace(
        program,
        sizes=(*program.sizes, *lengths.values(), *firsts.values(), *rows),
        requirements=tuple(replace(each, condition=rewrite(each.condition)) for each in program.requirements),
        statements=statements,
    )
    starts, counts = ({rule: size.name for rule, size in sizes.items()} for sizes in (firsts, lengths))
    return Shard(with_tensors(part, shrunk), starts, counts, rows[0].name if rows else None)
