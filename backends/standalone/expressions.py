"""Prints what the host computes as Python, with the language's meaning. The functions it calls are in `support`."""

import math
from collections.abc import Callable, Mapping, Sequence

from dslc.dtypes import BOOL, F64, DType, Number
from dslc.operations import OPERATIONS
from dslc.program.build import unnamed
from dslc.program.expr import Const, Expr, Named, Op, Var, walk

_LEVELS = ("if", "or", "and", "not", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %", "unary", "atom")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_MAY_OVERFLOW = ("add", "sub", "mul", "neg", "abs", "shl", "floordiv")
_MAY_ROUND = ("add", "sub", "mul", "div", "sqrt")
_SMALL = 2**31
_LONG = 80  # characters


def torch_name(dtype: DType) -> str:
    return f"torch.{dtype.torch_name}"


def literal(value: Number) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "math.inf").replace("nan", "math.nan")
    return repr(value)


class HostPrinter:
    """A long operand gets a variable, so no line is deep and no shared value is spelled again and again.

    Every operation is total, so the lines that set these variables can run as soon as the sizes and scalars are known.
    """

    def __init__(self, names: Mapping[str, str], new_variable: Callable[[], str]) -> None:
        self._names = names
        self._new_variable = new_variable
        self._spelled: dict[Expr, tuple[str, str]] = {}
        self._counted: dict[Expr, frozenset[Expr] | None] = {}
        self.definitions: list[str] = []  # which must run before the texts given so far

    def __call__(self, expr: Expr, above: str = "") -> str:
        """The text of `expr`, in parentheses unless it binds more tightly than the operator `above`."""
        for node in walk(expr, stop=self._spelled.__contains__):
            if node not in self._spelled:
                for child in node.children:
                    self._shorten(unnamed(child))
                self._counted[node] = _sizes_counted(node, [self._counted[child] for child in node.children])
                self._spelled[node] = self._spell(node)
        return self._operand(expr, _PRECEDENCE[above] if above else -1)

    def _shorten(self, node: Expr) -> None:
        text, _ = self._spelled[node]
        if node.children and len(text) > _LONG:
            self.definitions.append(f"{(variable := self._new_variable())} = {text}")
            self._spelled[node] = variable, "atom"

    def _operand(self, expr: Expr, level: int) -> str:
        text, symbol = self._spelled[unnamed(expr)]
        return f"({text})" if _PRECEDENCE[symbol] <= level else text

    def _spell(self, node: Expr) -> tuple[str, str]:
        """The text, and the symbol whose precedence it has."""
        match node:
            case Var():
                return self._names[node.name], "atom"
            case Named():
                return self._spelled[node.value]
            case Const():
                return literal(node.value), "unary" if literal(node.value).startswith("-") else "atom"
            case Op(name="cast", args=(value,)):
                return self._cast(unnamed(value), node.dtype)
            case Op():
                text, symbol = self._operation(node)
                if node.dtype.is_float and node.dtype != F64 and node.name in _MAY_ROUND:
                    return f"_rounded({text}, {torch_name(node.dtype)})", "atom"
                if node.dtype.kind == "int" and node.name in _MAY_OVERFLOW and self._counted[node] is None:
                    return f"_wrapped({text}, {torch_name(node.dtype)})", "atom"
                return text, symbol
        raise TypeError(f"the host cannot compute a {type(node).__name__}")

    def _operation(self, node: Op) -> tuple[str, str]:
        first, last = node.args[0], node.args[-1]
        symbol = OPERATIONS[node.name].symbol
        match node.name:
            case "where":
                return f"{self(node.args[1], 'if')} if {self(first, 'if')} else {self(last)}", "if"
            case "isnan" | "isinf":
                return f"math.{node.name}({self(first)})", "atom"
            case "min" | "max" if node.dtype.kind == "int" and node.name not in self._names.values():  # not hidden
                return f"{node.name}({self(first)}, {self(last)})", "atom"
            case "not" if node.dtype == BOOL:
                return f"not {self(first, 'not')}", "not"
            case "not" | "neg":
                return f"{symbol}{self(first, 'unary')}", "unary"
            case "and" | "or" if node.dtype == BOOL:
                symbol = node.name
            case "floordiv" | "mod" | "div" if not (isinstance(last, Const) and last.value != 0):
                symbol = ""
            case "shl" | "shr" if not (isinstance(last, Const) and 0 <= last.value < 64):
                symbol = ""
        if not symbol:
            return f"_host_{node.name}({', '.join(map(self, node.args))})", "atom"
        level = _PRECEDENCE[symbol]
        left = self._operand(first, level if level == _PRECEDENCE["<"] else level - 1)
        return f"{left} {symbol} {self._operand(last, level)}", symbol

    def _cast(self, value: Expr, dtype: DType) -> tuple[str, str]:
        source = value.dtype
        if dtype == BOOL:
            return f"{self(value, '!=')} != 0", "!="
        if source == BOOL:
            return f"{dtype.convert(1)} if {self(value, 'if')} else {dtype.convert(0)}", "if"
        if source.kind == dtype.kind and source.size < dtype.size and dtype.size >= 4:
            return self._spelled[value]
        helper = "_rounded" if dtype.is_float else "_truncated" if source.is_float else "_wrapped"
        return f"{helper}({self(value)}, {torch_name(dtype)})", "atom"


def _sizes_counted(node: Expr, below: Sequence[frozenset[Expr] | None]) -> frozenset[Expr] | None:
    """The sizes in arithmetic that no tensor that fits in memory makes overflow, or None for any other arithmetic."""
    match node:
        case Var():
            return frozenset([node]) if node.is_size else None
        case Const():
            return frozenset() if abs(node.value) <= _SMALL else None
        case Op(name="shl" | "cast"):
            return None
    parts = [part for part in below if part is not None]
    sizes = frozenset[Expr]().union(*parts)
    is_power = isinstance(node, Op) and node.name == "mul" and len(sizes) < sum(map(len, parts))
    return None if is_power or len(parts) < len(below) else sizes
