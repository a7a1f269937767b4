"""Walks printed source as Triton's compiler does, with Triton's own builtins and typing rules, and records a tape."""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra.cuda import libdevice
from triton.language.semantic import TritonSemantic

from dslc.backends.parsing import PARSING
from dslc.backends.triton.arrays import Array, Handle, array_type, check_counters, rounded_once
from dslc.backends.triton.helpers import PREFETCH, RECEIVE, ROUND_TO_E2M1, SEALS, TO_E2M1, TO_FP8, WAIT
from dslc.backends.triton.tape import Combiner, Recorder, Tape, assign, branch, listed, loop
from dslc.operations import ESTIMATES, Operation

Scope = dict[str, Any]

_GLOBALS = {"tl": tl, "libdevice": libdevice, "_mul": libdevice.mul_rn, "float": float, "len": len}
_METHODS: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.USub: "neg", ast.Invert: "invert"},
}


def trace(text: str, name: str, block: Handle, arguments: list[Any]) -> Tape:
    """What one block of the function `name` does. `block` and the arguments' handles are filled in later."""
    with PARSING:
        functions = {node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}
    recorder = Recorder()
    with recorder.recording() as tape:
        _Tracer(recorder, functions, block).run(functions[name], *arguments)
    return tape


def _unknown(dtype: Any) -> Any:
    return tl.tensor(Handle.empty(), dtype)


def _handles(values: list[Any]) -> list[Handle]:
    return [value.handle for value in values]


def _assigned(statements: list[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _without(tile: Any, axis: int) -> Any:
    """The type of a reduction."""
    shape = [size for dim, size in enumerate(tile.shape) if dim != axis]
    return tl.block_type(tile.dtype, shape) if shape else tile.dtype


def _side(side: int, pairs: Array) -> Array:
    return np.atleast_1d(pairs[..., side])


class _Tracer:
    def __init__(self, recorder: Recorder, functions: dict[str, ast.FunctionDef], block: Handle) -> None:
        self._recorder = recorder
        self._semantic = TritonSemantic(recorder)
        self._globals: Scope = _GLOBALS | functions
        # What Triton defines by compiled functions or regions, or only notes for its compiler.
        self._stand_ins: dict[str, Callable[..., Any]] = {
            "program_id": lambda axis: tl.tensor(block, tl.int32),
            "reduce": self._reduce,
            "associative_scan": self._scan,
            "sum": partial(self._reduce_by, np.add),
            "max": partial(self._reduce_by, np.fmax),
            "min": partial(self._reduce_by, np.fmin),
            "cumsum": partial(self._scan_by, np.add),
            "cumprod": partial(self._scan_by, np.multiply),
            "flip": lambda tile, axis: self._map(partial(np.flip, axis=axis), tile, tile.type),
            "ravel": lambda tile: self._map(np.ravel, tile, tl.block_type(tile.dtype, [tile.numel])),
            "split": self._split,
            "cdiv": self._cdiv,
            "zeros": lambda shape, dtype: self._semantic.full(shape, 0, dtype),
            **dict.fromkeys(("multiple_of", "max_contiguous", "max_constancy"), lambda tile, _: tile),
        }

    def run(self, function: ast.FunctionDef, *arguments: Any) -> Any:
        scope = {parameter.arg: value for parameter, value in zip(function.args.args, arguments, strict=True)}
        return self._execute(function.body, scope)

    def _execute(self, statements: list[ast.stmt], scope: Scope) -> Any:
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)]):
                    scope[name] = self._evaluate(statement.value, scope)
                case ast.Assign(targets=[ast.Tuple(elts=names)]):
                    scope.update(zip(map(ast.unparse, names), self._evaluate(statement.value, scope), strict=True))
                case ast.Expr():
                    self._evaluate(statement.value, scope)
                case ast.For(target=ast.Name(id=name), iter=ast.Call(ast.Attribute(attr="static_range"), bounds)):
                    for scope[name] in range(*[self._evaluate(bound, scope) for bound in bounds]):
                        self._execute(statement.body, scope)
                case ast.For(target=ast.Name(id=name), iter=ast.Call(args=bounds)):
                    self._loop(name, [self._evaluate(bound, scope) for bound in bounds], statement.body, scope)
                case ast.If():
                    self._branch(statement, scope)
                case ast.Return(value=ast.expr() as value):
                    return self._evaluate(value, scope)
                case ast.Pass():
                    pass
                case _:
                    raise NotImplementedError(f"cannot emulate {ast.unparse(statement)}")
        return None

    def _branch(self, statement: ast.If, scope: Scope) -> None:
        condition = self._evaluate(statement.test, scope).handle
        names = sorted(_assigned(statement.body) & _assigned(statement.orelse))
        merged, tapes, types = [Handle.empty() for _ in names], [], []
        for body in (statement.body, statement.orelse):
            inner = dict(scope)
            with self._recorder.recording() as tape:
                self._execute(body, inner)
                self._recorder.do(assign, merged, [inner[name].handle for name in names])
            tapes.append(tape)
            types.append([inner[name].type for name in names])
        if types[0] != types[1]:
            raise TypeError(f"the arms of a branch give different types to {names}")
        self._recorder.do(branch, condition, *tapes)
        scope.update(zip(names, map(tl.tensor, merged, types[0]), strict=True))

    def _loop(self, name: str, bounds: list[Any], body: list[ast.stmt], scope: Scope) -> None:
        initial = {key: scope[key] for key in _assigned(body) if key in scope}
        scope.update({key: _unknown(value.type) for key, value in initial.items()})
        carried = [scope[key].handle for key in initial]
        bounds = list(map(self._semantic.to_tensor, bounds))
        counter = _unknown(tl.int64 if any(bound.dtype.int_bitwidth == 64 for bound in bounds) else tl.int32)
        inner = scope | {name: counter}
        with self._recorder.recording() as tape:
            self._execute(body, inner)
            self._recorder.do(assign, carried, [inner[key].handle for key in initial])
        if changed := [key for key, value in initial.items() if inner[key].type != value.type]:
            raise TypeError(f"the loop over {name} changes the type of {changed[0]}")
        self._recorder.do(assign, carried, _handles([*initial.values()]))
        self._recorder.do(loop, counter.handle, array_type(counter.dtype), _handles(bounds), tape)

    def _evaluate(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Name(id=name):
                return scope[name] if name in scope else self._globals[name]
            case ast.Constant(value=value):
                return value
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._binary(_METHODS[type(op)], self._evaluate(left, scope), self._evaluate(right, scope))
            case ast.Call():
                return self._call(node, scope)
            case ast.Attribute():
                return getattr(self._evaluate(node.value, scope), node.attr)
            case ast.Subscript(slice=ast.Tuple(elts=dims)):
                tile = self._evaluate(node.value, scope)
                for dim in (dim for dim, index in enumerate(dims) if not isinstance(index, ast.Slice)):
                    tile = self._semantic.expand_dims(tile, dim)
                return tile
            case ast.Subscript():
                return self._evaluate(node.value, scope)[self._evaluate(node.slice, scope)]
            case ast.UnaryOp():
                operand = self._evaluate(node.operand, scope)
                return self._invoke(getattr(operand, f"__{_METHODS[type(node.op)]}__"))
            case ast.List() | ast.Tuple():
                return [self._evaluate(item, scope) for item in node.elts]
        raise NotImplementedError(f"cannot emulate {ast.unparse(node)}")

    def _binary(self, method: str, left: Any, right: Any) -> Any:
        if isinstance(left, tl.tensor) or type(left) is type(right) is int:
            return self._invoke(getattr(left, f"__{method}__"), right)
        return self._invoke(getattr(right, f"__r{method}__"), left)

    def _call(self, call: ast.Call, scope: Scope) -> Any:
        arguments = [self._evaluate(argument, scope) for argument in call.args]
        keywords = {str(keyword.arg): self._evaluate(keyword.value, scope) for keyword in call.keywords}
        match call.func:
            case ast.Attribute(ast.Name("tl"), name) if name in self._stand_ins:
                return self._stand_ins[name](*arguments, **keywords)
            case ast.Name(name) if dtype := TO_FP8.get(name.removesuffix("x4")):  # inline PTX
                return self._invoke(arguments[0].to, getattr(tl, dtype))
            case ast.Name(name) if name == TO_E2M1:  # the same
                return self.run(self._globals[ROUND_TO_E2M1], *arguments)
            case ast.Name(name) if name in SEALS.values():  # the same
                return arguments[0]
            case ast.Name(name) if name == WAIT:  # the same
                return self._recorder.do(check_counters, *_handles(arguments))
            case ast.Name(name) if name == RECEIVE:  # the same
                self._recorder.do(check_counters, *_handles(arguments))
                return self._invoke(tl.load, *arguments, 0)
            case ast.Name(name) if name == PREFETCH:  # the same; a load checks the addresses
                return self._invoke(tl.load, *arguments)
            case ast.Name(name) if row := ESTIMATES.get(name[1:]):  # the same
                return self._estimate(row, arguments[0])
            case ast.Attribute(attr="inline_asm_elementwise"):  # only an estimate stands outside those helpers
                [row] = (row for row in ESTIMATES.values() if arguments[0].startswith(f"{row.ptx} "))
                return self._estimate(row, *arguments[2])
        return self._invoke(self._evaluate(call.func, scope), *arguments, **keywords)

    def _estimate(self, row: Operation, argument: Any) -> Any:
        operand = self._semantic.to_tensor(argument)
        return self._map(partial(rounded_once, row.torch), operand, operand.type)

    def _invoke(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, ast.FunctionDef):
            return self.run(function, *arguments)
        if tl.core.is_builtin(function):
            keywords["_semantic"] = self._semantic
        return function(*arguments, **keywords)

    def _cdiv(self, a: Any, b: Any) -> Any:
        semantic = self._semantic
        return semantic.floordiv(semantic.sub(semantic.add(a, b, False), 1, False), semantic.to_tensor(b))

    def _map(self, function: Callable[[Array], Array], tile: Any, result_type: Any) -> Any:
        return tl.tensor(self._recorder.apply(lambda value: Handle(function(value.data)), tile.handle), result_type)

    def _split(self, tile: Any) -> list[Any]:
        half = _without(tile, len(tile.shape) - 1)
        return [self._map(partial(_side, side), tile, half) for side in (0, 1)]

    def _reduce_by(self, ufunc: np.ufunc, tile: Any, axis: int) -> Any:
        return self._map(lambda data: np.atleast_1d(ufunc.reduce(data, axis, data.dtype)), tile, _without(tile, axis))

    def _scan_by(self, ufunc: np.ufunc, tile: Any, axis: int, reverse: bool = False) -> Any:
        order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
        return self._map(lambda data: ufunc.accumulate(data[order], axis, data.dtype)[order], tile, tile.type)

    def _combiner(self, function: ast.FunctionDef, tiles: list[Any]) -> Combiner:
        parameters = [_unknown(tile.dtype) for tile in tiles * 2]
        with self._recorder.recording() as tape:
            results = listed(self.run(function, *parameters))
        return Combiner(_handles(parameters), tape, _handles(results))

    def _reduce(self, operands: Any, axis: int, function: ast.FunctionDef) -> Any:
        tiles = listed(operands)
        results = [_unknown(_without(tile, axis)) for tile in tiles]
        self._recorder.do(self._combiner(function, tiles).reduce, _handles(results), _handles(tiles), axis)
        return results if operands is tiles else results[0]

    def _scan(self, operands: Any, axis: int, function: ast.FunctionDef, reverse: bool = False) -> Any:
        tiles = listed(operands)
        results = [_unknown(tile.type) for tile in tiles]
        self._recorder.do(self._combiner(function, tiles).scan, _handles(results), _handles(tiles), axis, reverse)
        return results if operands is tiles else results[0]
