"""Spells expressions in Triton. A value has a dimension for each of its own axes, and gains others where it is used."""

import math

from dslc.backends.code import ATOM, UNARY, Code, call, infix, integer_text, prefix
from dslc.backends.outlining import Call, Routine
from dslc.backends.triton.helpers import SEALS, TO_E2M1
from dslc.backends.triton.interface import type_name
from dslc.dtypes import BOOL, F32, F64, I32, I64, DType
from dslc.operations import ESTIMATES, OPERATIONS
from dslc.program.expr import Const, Expr, Op
from dslc.tile.ir import Axis, Kernel, Position, TileSize, Value, axes_in

Frame = tuple[Axis, ...]

_SYMBOLS = {name: row.symbol for name, row in OPERATIONS.items() if not row.libdevice}
_SYMBOLS |= {"index_add": "+", "index_sub": "-", "index_mul": "*"}
_UNSIGNED_SYMBOLS = {"udiv": "//", "umod": "%"}

_FUNCTIONS = {name: f"libdevice.{row.libdevice}" for name, row in OPERATIONS.items() if row.libdevice}
_FUNCTIONS |= {"abs": "tl.abs", "fma": "tl.fma", "sqrt": "tl.sqrt", "where": "tl.where", "fmod": "libdevice.fmod"}
_FUNCTIONS |= {"min": "tl.minimum", "max": "tl.maximum", "isnan": "_isnan"} | {name: f"_{name}" for name in ESTIMATES}
_FUNCTIONS |= {"fmin": "tl.minimum", "fmax": "tl.maximum"}
_FLOAT_FUNCTIONS = {"min": "_min", "max": "_max"}
# In f32 alone, Triton's `/`, `tl.sqrt` and `tl.exp` are approximate, and its `*` may be contracted.
_EXACT_F32_FUNCTIONS = {"mul": "_mul", "div": "tl.div_rn", "sqrt": "tl.sqrt_rn"}
_FAST_F32_FUNCTIONS = {"exp": "tl.exp", "exp2": "tl.exp2"}

_LEAST_NORMAL_F32 = 2.0**-126


def converted(code: Code, dtype: str, *, bitcast: bool = False) -> Code:
    return Code(f"{code.at(ATOM)}.to({dtype}{', bitcast=True' * bitcast})")


def shape(frame: Frame, *more: int) -> str:
    return f"[{', '.join([*map(_size, frame), *map(str, more)])}]"


def _size(axis: Axis) -> str:
    return axis.size_name or str(axis.size)


class Speller:
    """Spells one kernel's expressions, and notes the functions and values that they use."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._f32_functions = _FAST_F32_FUNCTIONS if kernel.fast_math else _EXACT_F32_FUNCTIONS
        self.called: set[str] = set()
        self.used: set[Value] = set()

    def call(self, function: str, *arguments: object) -> Code:
        self.called.add(function)
        return call(function, *arguments)

    def name_of(self, routine: Routine) -> str:
        return f"_{routine.name}" if routine.purpose else f"_{self._kernel.name}_{routine.name}"

    def loose(self, expr: Expr, frame: Frame) -> Code:
        """`expr`, with the rank of `frame` unless it is a scalar. It may be a literal, to take its neighbour's type."""
        match expr:
            case Const():
                return _literal(expr) if _is_plain(expr) else self.full(expr, ())
            case Value():
                self.used.add(expr)
                return _expanded(Code(expr.name), expr.axes, frame)
            case Position():
                positions = call("tl.arange", 0, _size(expr.axis))
                typed = positions if expr.dtype == I32 else converted(positions, type_name(expr.dtype))
                return _expanded(typed, (expr.axis,), frame)
            case Call():
                return self.call(self.name_of(expr.routine), *[self.argument(arg, frame) for arg in expr.args])
            case Op():
                return self._operation(expr, frame)
        raise TypeError(f"a tile expression holds a {type(expr).__name__}")

    def typed(self, expr: Expr, frame: Frame) -> Code:
        """As `loose`, but always a Triton value of the expression's type."""
        return self.full(expr, ()) if isinstance(expr, Const) else self.loose(expr, frame)

    def argument(self, expr: Expr, frame: Frame) -> Code:
        """As `loose`, but a literal only where Triton gives it the right type by itself."""
        return self.typed(expr, frame) if expr.dtype in (I64, F64) else self.loose(expr, frame)

    def tile(self, expr: Expr, frame: Frame) -> Code:
        """`expr` with the whole shape of `frame`."""
        if isinstance(expr, Const):
            return self.full(expr, frame)
        code = self.loose(expr, frame)
        return code if axes_in(expr) == set(frame) else call("tl.broadcast_to", code, shape(frame))

    def full(self, const: Const, frame: Frame) -> Code:
        dtype = type_name(const.dtype)
        if _is_negative_zero(const):
            zero = self.call("_negative_zero", dtype)
            return call("tl.broadcast_to", zero, shape(frame)) if frame else zero
        if const.value == 0:
            return call("tl.zeros", shape(frame), dtype)
        return call("tl.full", shape(frame), _literal(const), dtype)

    def function_for(self, op: Op) -> str | None:
        """The function that computes `op`, unless an operator or a method does."""
        special = self._f32_functions.get(op.name) if op.dtype == F32 else None
        floating = _FLOAT_FUNCTIONS.get(op.name) if op.dtype.is_float else None
        return special or floating or _FUNCTIONS.get(op.name)

    def _operation(self, op: Op, frame: Frame) -> Code:
        first = op.args[0]
        match op.name:
            case "cast" if op.dtype.is_float and op.dtype.size == 1:
                return self.call(f"_to_{op.dtype.name.removeprefix('f8')}", self.typed(first, frame))
            case "cast" | "bitcast":
                return converted(self.typed(first, frame), type_name(op.dtype), bitcast=op.name == "bitcast")
            case "neg" if op.dtype.is_float:  # Triton 3.6 computes -x as 0 - x, which is wrong for 0.0
                return infix(self.typed(first, frame), "*", Code("-1.0"))
            case "neg" | "not":
                return prefix(_SYMBOLS[op.name], self.typed(first, frame))
            case "e2m1":
                return self.call(TO_E2M1, self.typed(first, frame))
            case "seal":
                return self.call(SEALS[op.dtype], self.typed(first, frame))
            case "udiv" | "umod":
                left, right = (converted(self.typed(arg, frame), f"tl.uint{op.dtype.bits}") for arg in op.args)
                return converted(infix(left, _UNSIGNED_SYMBOLS[op.name], right), type_name(op.dtype))
            case "cdiv":  # only in a kernel that was `joined`
                return call("tl.cdiv", *self._pair(op.args, frame, constant=True))
            case "where":
                return call("tl.where", self.loose(first, frame), *self._pair(op.args[1:], frame, constant=False))
            case "min" | "max" if not op.dtype.is_float:
                return call(_FUNCTIONS[op.name], *self._pair(op.args, frame, constant=False))
            case "min" | "max" if len(operands := _chain(op)) > 2:
                return self.call(f"_{op.name}_of", call("", *[self.argument(arg, frame) for arg in operands]))
        if function := self.function_for(op):
            return self.call(function, *[self.argument(arg, frame) for arg in op.args])
        left, right = self._pair(op.args[::-1] if _looks_like_matmul(op, frame) else op.args, frame, constant=True)
        return infix(left, _SYMBOLS[op.name], right)

    def _pair(self, operands: tuple[Expr, ...], frame: Frame, *, constant: bool) -> tuple[Code, Code]:
        """Operands of one type. With `constant`, two literals would be combined by Python's rules."""
        left, right = operands
        spell_left = self.loose
        if isinstance(left, Const) and isinstance(right, Const):
            spell_left = self.typed if constant else self.argument
        return spell_left(left, frame), self.loose(right, frame)


def _chain(op: Op) -> list[Expr]:
    """The operands of `op(op(a, b), c)`, to any depth."""
    first, last = op.args
    return [*_chain(first), last] if isinstance(first, Op) and first.name == op.name else [first, last]


def _looks_like_matmul(op: Op, frame: Frame) -> bool:
    """Triton turns a sum of `a[:, :, None] * b[None, :, :]` into a dot product in tf32, but not with b first."""
    if op.name != "mul" or not op.dtype.is_float or len(frame) < 3:
        return False
    left, right = (axes_in(arg) for arg in op.args)
    return bool(left and right) and frame[2] not in left and frame[0] not in right


def _expanded(code: Code, axes: Frame, frame: Frame) -> Code:
    if len(axes) in (0, len(frame)):
        return code
    return Code(f"{code}[{', '.join(':' if axis in axes else 'None' for axis in frame)}]")


def _is_negative_zero(const: Const) -> bool:
    return const.value == 0 and math.copysign(1, const.value) < 0


def _is_plain(const: Const) -> bool:
    """Whether a literal keeps its value: some of Triton's functions first make it an f32, or if that fails an f64."""
    value = const.value
    if not const.dtype.is_float or not math.isfinite(value):
        return True
    return not _is_negative_zero(const) and F32.convert(value) == value and (value == 0 or _is_normal_f32(value))


def _is_normal_f32(value: float) -> bool:
    return _LEAST_NORMAL_F32 <= abs(value) <= F32.largest


def _literal(const: Const) -> Code:
    if isinstance(const, TileSize):
        return Code(const.name)
    if const.dtype == BOOL:
        return Code(repr(const.value))
    text = _float(const.value, const.dtype) if const.dtype.is_float else integer_text(int(const.value))
    return Code(text, UNARY if text.startswith("-") else ATOM)


def _float(value: float, dtype: DType) -> str:
    """The shortest decimal that becomes `value` in this type."""
    if not math.isfinite(value):
        return f'float("{value}")'
    if dtype == F32 and not (value == int(value) and abs(value) < 1e16):
        for digits in range(1, 10):
            short = float(f"{value:.{digits}g}")
            if F32.convert(short) == value and _is_normal_f32(short) == _is_normal_f32(value):
                return repr(short)
    return repr(value)
