"""Takes the unsigned, packed and e8m0 types out of a Program, so that no later stage needs to know them.

A value becomes its code, in `DType.storage`. A packed tensor is worked on with a code in each byte.
"""

from dataclasses import replace

from dslc.dtypes import BOOL, F32, F64, I32, I64, U8, U32, U64
from dslc.program.build import bitcast, cast, const, folded, op
from dslc.program.codes import decoded, encoded, low_bits, shifted_right, u64_as_float
from dslc.program.expr import (
    Argument,
    Combiner,
    Const,
    Expr,
    Named,
    Op,
    Read,
    Reduce,
    Scan,
    Tensor,
    walk,
)
from dslc.program.fresh import Fresh
from dslc.program.ir import Program, Statement, nodes_in
from dslc.program.steering import KINKED, is_steered, steered

_ORDERINGS = ("lt", "le", "gt", "ge", "min", "max")


def as_stored(program: Program) -> Program:
    tensors = (*program.interface, *program.temporaries)
    shapes = [size for tensor in tensors for size in tensor.shape]
    nodes = [*nodes_in(*program.statements), *walk(*shapes)]
    combiners = [node.how for node in nodes if isinstance(node, Reduce | Scan) and isinstance(node.how, Combiner)]
    nodes += walk(*(result for how in combiners for result in how.results))
    dtypes = {tensor.dtype for tensor in tensors} | {node.dtype for node in nodes}
    if not any(dtype.is_coded for dtype in dtypes):
        return program
    return _Storing(program).program()


class _Storing:
    def __init__(self, program: Program) -> None:
        self._program, self._fresh = program, Fresh(program)
        self._done: dict[Expr, Expr] = {}
        self._passed = {tensor: self._as_passed(tensor) for tensor in program.interface}
        self._worked = {tensor: self._as_codes(tensor) for tensor in (*program.interface, *program.temporaries)}

    def _as_passed(self, tensor: Tensor) -> Tensor:
        shape = tuple(map(self._rewrite, tensor.shape))
        shape = (*shape[:-1], op("floordiv", shape[-1], 2)) if tensor.dtype.is_packed else shape
        coded = tensor.dtype if tensor.dtype.is_coded else None
        return replace(tensor, dtype=tensor.dtype.storage, shape=shape, coded=coded)

    def _as_codes(self, tensor: Tensor) -> Tensor:
        shape = tuple(map(self._rewrite, tensor.shape))
        if tensor.role == "temporary":
            return replace(tensor, dtype=tensor.dtype.storage, shape=shape)
        if tensor.dtype.is_packed:
            return Tensor(self._fresh.name(f"{tensor.name}_codes"), U8, shape, "temporary")
        return self._passed[tensor]

    def _earlier(self, tensor: Tensor) -> int:
        """The stores that come before the program's own."""
        return tensor.dtype.is_packed and tensor.role in ("input", "inout")

    def program(self) -> Program:
        program = self._program
        packed = [tensor for tensor in program.interface if tensor.dtype.is_packed]
        stores = [
            replace(
                store.map(self._rewrite),
                tensor=self._worked[store.tensor],
                version=store.version + self._earlier(store.tensor),
                reported=self._reported(store.tensor),
            )
            for store in program.statements
        ]
        last = {store.tensor: store for store in stores}
        before = [self._unpacking(tensor, stores[0]) for tensor in packed if self._earlier(tensor) and stores]
        after = [self._packing(tensor, last[self._worked[tensor]]) for tensor in packed if self._worked[tensor] in last]
        return replace(
            program,
            parameters=tuple(self._passed[each] if isinstance(each, Tensor) else each for each in program.parameters),
            outputs=tuple(self._passed[tensor] for tensor in program.outputs),
            temporaries=tuple(self._worked[tensor] for tensor in (*program.temporaries, *packed)),
            statements=(*before, *stores, *after),
        )

    def _reported(self, tensor: Tensor) -> Tensor | None:
        return self._passed.get(tensor) if tensor.dtype.is_packed else None

    def _unpacking(self, tensor: Tensor, near: Statement) -> Statement:
        codes = self._worked[tensor]
        axes = self._fresh.axes(codes.shape)
        byte = Read(U8, self._passed[tensor], 0, (*axes[:-1], op("floordiv", axes[-1], 2)), const(0, U8))
        shift = cast(op("mul", op("mod", axes[-1], 2), 4), I32)
        value = cast(op("and", op("shr", cast(byte, I32), shift), 15), U8)
        return Statement(codes, 1, axes, axes, value, near.span, f"{codes.name} = {tensor.name}", checked=False)

    def _packing(self, tensor: Tensor, last: Statement) -> Statement:
        passed = self._passed[tensor]
        axes = self._fresh.axes(passed.shape)
        places = ((*axes[:-1], op("add", op("mul", axes[-1], 2), half)) for half in (0, 1))
        low, high = (cast(Read(U8, last.tensor, last.version, place, const(0, U8)), I32) for place in places)
        value = cast(op("or", low, op("shl", high, 4)), U8)
        return Statement(passed, 1, axes, axes, value, last.span, last.text, checked=False)

    def _rewrite(self, root: Expr) -> Expr:
        for node in walk(root, stop=self._done.__contains__):
            if node not in self._done:
                self._done[node] = self._rule(node, node.map(self._done.__getitem__))
        return self._done[root]

    def _rule(self, old: Expr, new: Expr) -> Expr:
        stored = old.dtype.storage
        match old, new:
            case Const(), _ if old.dtype.is_coded:
                return _code_of(old)
            case Read(), Read():
                version, reported = old.version + self._earlier(old.tensor), self._reported(old.tensor)
                return replace(new, dtype=stored, tensor=self._worked[old.tensor], version=version, reported=reported)
            case Op(name="cast"), Op():
                return self._cast(old, new.args[0])
            case Op(), Op() if is_steered(old) and old.dtype.is_coded:
                return new.args[0]
            case Op(), Op() if old.args[0].dtype in (U32, U64) or old.args[-1].dtype in (U32, U64):
                return _unsigned_operation(old, new.args)
            case Reduce() | Scan(), Reduce() | Scan():
                return self._combining(old, new)
            case _, Op() | Named() | Argument():
                return folded(replace(new, dtype=stored))
        return new

    def _cast(self, old: Op, value: Expr) -> Expr:
        source, target = old.args[0].dtype, old.dtype
        if source.is_coded:
            value = decoded(value, source)
        if source == U64 and target.is_float:
            value = u64_as_float(value, F64 if target == F64 else F32)
        if target.is_coded:
            return encoded(value, target)
        # A rounding that is undone at once passes the gradient, as other casts between floats do.
        inner = old.args[0]
        while isinstance(inner, Named):
            inner = inner.value
        if source.is_coded and source.is_float and isinstance(inner, Op) and inner.name == "cast":
            before = inner.args[0]
            if before.dtype.is_float and not before.dtype.is_coded:
                value = steered(value, cast(self._done[before], F32), KINKED)
        return cast(value, target)

    def _combining(self, old: Reduce | Scan, new: Reduce | Scan) -> Expr:
        new = replace(new, dtype=old.dtype.storage)
        if isinstance(how := old.how, Combiner):
            identity = tuple(_code_of(each) if each.dtype.is_coded else each for each in how.identity)
            return replace(new, how=replace(how, results=tuple(map(self._rewrite, how.results)), identity=identity))
        if old.values[0].dtype not in (U32, U64) or how not in ("max", "min", "argmax", "argmin"):
            return new
        ordered = replace(new, values=(_flipped(new.values[0]),))
        return ordered if how.startswith("arg") else _flipped(ordered)


def _code_of(value: Const) -> Const:
    dtype, number = value.dtype, value.value
    if dtype.kind == "int":
        return const(int(number) & 15 if dtype.is_packed else number, dtype.storage)
    return const(dtype.code_of(number), dtype.storage)


def _flipped(bits: Expr) -> Expr:
    """Signed integers that are in the order of the unsigned ones."""
    return op("xor", bits, bits.dtype.smallest)


def _unsigned_operation(old: Op, args: tuple[Expr, ...]) -> Expr:
    name, first, last = old.name, args[0], args[-1]
    if name in ("shl", "shr"):
        # A count of 2^31 or more turns negative, which is just as far out of range.
        return shifted_right(first, last) if name == "shr" and old.dtype in (U32, U64) else op(name, first, last)
    if name in _ORDERINGS:
        result = op(name, _flipped(first), _flipped(last))
        return result if old.dtype == BOOL else _flipped(result)
    if name in ("floordiv", "mod"):
        if old.dtype == U32:
            return cast(op(name, low_bits(first), low_bits(last)), I32)
        quotient = _u64_quotient(first, last)
        rest = op("where", op("eq", last, 0), 0, op("sub", first, op("mul", quotient, last)))
        return quotient if name == "floordiv" else rest
    if name == "bitcast":
        return bitcast(first, old.dtype.storage)
    return first if name == "abs" else op(name, *args)


def _u64_quotient(a: Expr, b: Expr) -> Expr:
    """Twice the quotient of half of `a` is short by at most 1."""
    near = op("where", op("lt", b, 0), 0, op("shl", op("floordiv", shifted_right(a, const(1)), b), 1))
    is_short = op("ge", _flipped(op("sub", a, op("mul", near, b))), _flipped(b))
    return op("where", op("eq", b, 0), 0, op("add", near, cast(is_short, I64)))
