"""Runs printed source on the CPU, with the typing rules and the operations of Triton's interpreter.

Triton's own driver patches `triton.language` while it runs, which breaks compiles in other threads, and it calls a
combiner once an element. This one walks the syntax tree as Triton's compiler does, and combines whole arrays.
"""

import ast
import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra.cuda import libdevice
from triton.language.semantic import TritonSemantic

from dslc.backends.base import Emulator, Source
from dslc.backends.triton.arrays import Array, Builder, Handle, Memory, array_type
from dslc.backends.triton.interface import TYPE_NAMES, parameter_name, promised_multiple
from dslc.dtypes import BOOL, I8
from dslc.program.depth import deep_recursion
from dslc.tile.ir import Buffer, Kernel, Scalar

Scope = dict[str, Any]

_GLOBALS = {"tl": tl, "libdevice": libdevice, "float": float}
_METHODS: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.USub: "neg", ast.Invert: "invert"},
}


def emulator(kernel: Kernel, source: Source) -> Emulator:
    functions = {node.name: node for node in ast.parse(str(source)).body if isinstance(node, ast.FunctionDef)}

    @deep_recursion()
    def launch(blocks: int, arguments: Sequence[torch.Tensor | int | float]) -> None:
        values = [_argument(*pair) for pair in zip(kernel.parameters, arguments, strict=True)]
        interpreter = _Interpreter(functions)
        with np.errstate(all="ignore"):
            for interpreter.builder.block in range(blocks):
                interpreter.run(functions[kernel.name], *values)

    return launch


def _argument(parameter: Buffer | Scalar, value: Any) -> Any:
    name, multiple = parameter_name(parameter), promised_multiple(parameter)
    is_buffer = isinstance(parameter, Buffer)
    if multiple > 1 and (value.data_ptr() if is_buffer else value) % multiple:
        raise RuntimeError(f"generated code expects {name} to be a multiple of {multiple}")
    if isinstance(parameter, Scalar):
        dtype = getattr(tl, TYPE_NAMES[parameter.value.dtype])
        return tl.tensor(Handle(np.array([value], array_type(dtype))), dtype)
    stored = array_type(getattr(tl, TYPE_NAMES[I8 if parameter.dtype == BOOL else parameter.dtype]))
    last = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
    span = (last + 1) * value.element_size() if value.numel() else 0
    memory = memoryview((ctypes.c_byte * span).from_address(value.data_ptr()))
    elements = np.frombuffer(memory, stored, span // stored.itemsize)
    elements.flags.writeable = parameter.written
    pointer = Handle(np.zeros(1, np.int64), Memory(name, elements))
    return tl.tensor(pointer, tl.pointer_type(getattr(tl, TYPE_NAMES[parameter.dtype])))


def _tile(data: Array, dtype: Any) -> Any:
    if data.ndim == 0:
        return tl.tensor(Handle(data.reshape(1)), dtype)
    return tl.tensor(Handle(data), tl.block_type(dtype, list(data.shape)))


def _number(value: Any) -> Any:
    return value.handle.data.item() if isinstance(value, tl.tensor) else value


class _Interpreter:
    def __init__(self, functions: dict[str, ast.FunctionDef]) -> None:
        self.builder = Builder()
        self._semantic = TritonSemantic(self.builder)
        self._globals: Scope = _GLOBALS | functions
        # What Triton defines by compiled functions or regions, or only notes for its compiler.
        self._stand_ins: dict[str, Callable[..., Any]] = {
            "reduce": self._reduce,
            "associative_scan": self._scan,
            "sum": _along(np.add.reduce),
            "max": _along(np.maximum.reduce),
            "min": _along(np.minimum.reduce),
            "cumsum": _along(np.add.accumulate),
            "cumprod": _along(np.multiply.accumulate),
            "flip": lambda tile, axis: _tile(np.flip(tile.handle.data, axis), tile.dtype),
            "ravel": lambda tile: _tile(tile.handle.data.ravel(), tile.dtype),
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
                case ast.For(target=ast.Name(id=name), iter=ast.Call(args=bounds)):
                    self._loop(name, [self._evaluate(bound, scope) for bound in bounds], statement.body, scope)
                case ast.If():
                    taken = _number(self._evaluate(statement.test, scope))
                    self._execute(statement.body if taken else statement.orelse, scope)
                case ast.Return(value=ast.expr() as value):
                    return self._evaluate(value, scope)
                case ast.Pass():
                    pass
                case _:
                    raise NotImplementedError(f"cannot emulate {ast.unparse(statement)}")
        return None

    def _loop(self, counter: str, bounds: list[Any], body: list[ast.stmt], scope: Scope) -> None:
        wide = any(self._semantic.to_tensor(bound).dtype.int_bitwidth == 64 for bound in bounds)
        for value in range(*map(_number, bounds)):
            scope[counter] = self._semantic.scalar_constant(value, tl.int64 if wide else tl.int32)
            self._execute(body, scope)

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
            case ast.UnaryOp():
                operand = self._evaluate(node.operand, scope)
                return self._invoke(getattr(operand, f"__{_METHODS[type(node.op)]}__"))
            case ast.List() | ast.Tuple():
                return [self._evaluate(item, scope) for item in node.elts]
        raise NotImplementedError(f"cannot emulate {ast.unparse(node)}")

    def _binary(self, method: str, left: Any, right: Any) -> Any:
        if isinstance(left, tl.tensor):
            return getattr(left, f"__{method}__")(right, _semantic=self._semantic)
        return getattr(right, f"__r{method}__")(left, _semantic=self._semantic)

    def _call(self, call: ast.Call, scope: Scope) -> Any:
        arguments = [self._evaluate(argument, scope) for argument in call.args]
        keywords = {str(keyword.arg): self._evaluate(keyword.value, scope) for keyword in call.keywords}
        match call.func:
            case ast.Attribute(ast.Name("tl"), name) if name in self._stand_ins:
                return self._stand_ins[name](*arguments, **keywords)
        return self._invoke(self._evaluate(call.func, scope), *arguments, **keywords)

    def _invoke(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, ast.FunctionDef):
            return self.run(function, *arguments)
        if tl.core.is_builtin(function):
            keywords["_semantic"] = self._semantic
        return function(*arguments, **keywords)

    def _combine(self, combiner: Any, dtypes: list[Any], earlier: list[Array], later: list[Array]) -> list[Array]:
        results = _listed(self.run(combiner, *map(_tile, earlier + later, dtypes * 2)))
        return [np.broadcast_to(result.handle.data, later[0].shape) for result in results]

    def _reduce(self, tiles: Any, axis: int, combiner: ast.FunctionDef) -> Any:
        """A tree: each step combines neighbours."""
        dtypes = [tile.dtype for tile in _listed(tiles)]
        arrays = [np.moveaxis(tile.handle.data, axis, 0) for tile in _listed(tiles)]
        while len(arrays[0]) > 1:
            arrays = self._combine(combiner, dtypes, [data[::2] for data in arrays], [data[1::2] for data in arrays])
        results = [_tile(data[0, ...], dtype) for data, dtype in zip(arrays, dtypes, strict=True)]
        return results if isinstance(tiles, list) else results[0]

    def _scan(self, tiles: Any, axis: int, combiner: ast.FunctionDef, reverse: bool = False) -> Any:
        """Each step combines every element with the one that is twice as far back as in the step before."""
        dtypes = [tile.dtype for tile in _listed(tiles)]
        outputs = [tile.handle.data.copy() for tile in _listed(tiles)]
        arrays = [np.moveaxis(data, axis, 0)[:: -1 if reverse else 1] for data in outputs]
        for distance in (1 << step for step in range(len(arrays[0]).bit_length() - 1)):
            earlier = [np.roll(data, distance, 0) for data in arrays]
            combined = self._combine(combiner, dtypes, earlier, [data.copy() for data in arrays])
            for data, new in zip(arrays, combined, strict=True):
                data[distance:] = new[distance:]
        results = list(map(_tile, outputs, dtypes))
        return results if isinstance(tiles, list) else results[0]


def _listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def _along(function: Callable[..., Array]) -> Callable[..., Any]:
    """A NumPy reduction or scan, as Triton's."""

    def apply(tile: Any, axis: int, reverse: bool = False) -> Any:
        data = np.flip(tile.handle.data, axis) if reverse else tile.handle.data
        result = np.asarray(function(data, axis, data.dtype))
        return _tile(np.flip(result, axis) if reverse else result, tile.dtype)

    return apply
