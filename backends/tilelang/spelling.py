"""How tile-level kernels and shared macros spell expressions: with TileLang's functions, where those mean the same."""

from collections.abc import Callable, Container
from dataclasses import replace
from functools import reduce

from dslc.backends.code import LEVELS, Code, call, infix, integer_text
from dslc.backends.outlining import RANDOM_WORD, Call
from dslc.backends.tidying import rounded_up
from dslc.backends.tilelang.expressions import (
    Number,
    bare_test,
    c_call,
    code_of,
    macro_name,
    needs_hiding,
    type_name,
    typed_infix,
    untyped,
)
from dslc.dtypes import BOOL, F32, I32, I64
from dslc.operations import OPERATIONS
from dslc.program.build import conjuncts, const
from dslc.program.expr import Const, Expr, Op, rewriter, walk
from dslc.tile.ir import Position, TileSize, Value, axes_in

# In f32, TileLang turns each into the function of CUDA's math library that the per-thread form calls.
_FUNCTIONS = {name: f"T.{name}" for name in ("abs", "cos", "exp", "exp2", "log", "log2", "rsqrt", "sin", "sqrt")}
_FUNCTIONS |= {"round": "T.nearbyint"}
_ONE_INSTRUCTION = ("add", "sub", "mul", "fma")
_DIVISIONS = ("floordiv", "mod")


def is_division(expr: Expr) -> bool:
    """Of integers, and not a shift or a mask."""
    if not isinstance(expr, Op) or expr.name not in _DIVISIONS:
        return False
    divisor = expr.args[1]
    return not isinstance(divisor, Const) or int(divisor.value).bit_count() != 1


def _is_at_hand(value: Expr) -> bool:
    """Whether it takes no instruction."""
    if isinstance(value, Op) and value.name == "index_add":  # a position, which goes into the instruction
        return any(isinstance(arg, Position) for arg in value.args) and value.depth <= 2
    if isinstance(value, Op):
        return value.name in ("abs", "neg") and value.dtype.is_float and _is_at_hand(value.args[0])
    return True


def with_named_arms(value: Expr, name: Callable[[Expr, str], Expr]) -> Expr:
    """CUDA would branch around a longer arm of a choice, which takes more instructions than to compute it.

    `name` gives an arm a line of its own. It also gets a word for the arm's place.
    """

    def short(arm: Expr, word: str) -> Expr:
        is_one_step = isinstance(arm, Op) and arm.name in _ONE_INSTRUCTION and all(map(_is_at_hand, arm.args))
        return arm if is_one_step or _is_at_hand(arm) else name(arm, word)

    def rule(node: Expr) -> Expr:
        if isinstance(node, Op) and is_choice(node):
            return replace(node, args=(node.args[0], *map(short, node.args[1:], ("then", "else"))))
        return node

    return rewriter(rule)(value)


def is_clamp(expr: Expr) -> bool:
    """Of an f32 by a constant, which a choice can make. Not by NaN, nor by -0.0."""
    match expr:
        case Op(name="max" | "min", args=(_, Const(value=limit))) if expr.dtype == F32:
            return abs(limit) > 0 or expr.args[1] == const(0, F32)
    return False


def is_choice(value: Expr) -> bool:
    return isinstance(value, Op) and value.name == "where" and value.dtype != BOOL


def _fits_i32(cast: Op) -> bool:
    """Whether a mask has left no more bits than an i32 holds."""
    match cast.args[0]:
        case Op(name="and", args=(_, Const(value=int(mask)))):
            return cast.dtype == I32 and 0 <= mask <= I32.largest
    return False


def _wraps(bits: Expr) -> bool:
    """Whether it adds to the bits of a float."""
    sums = (node for node in walk(bits) if isinstance(node, Op) and node.name in ("add", "sub") and node.dtype == I32)
    return any(isinstance(arg, Op) and arg.name == "bitcast" for total in sums for arg in total.args)


def _unhidden(value: Expr) -> Number | None:
    """An i32 constant, also a large one. C would give the lowest a wider type."""
    if type(value) is not Const or value.dtype != I32 or value.value == I32.smallest:
        return None
    digits = integer_text(int(value.value))
    return Number(f"T.int32({digits})", bare=digits)


def _typed_by_one(operands: list[Code], result: Expr) -> list[Code]:
    """TileLang takes Python's numbers to have 32 bits, so beside a value of such a type they need none."""
    is_plain = result.dtype in (F32, I32) and not all(isinstance(each, Number) for each in operands)
    return list(map(untyped, operands)) if is_plain else operands


class Speller:
    def __init__(
        self,
        leaf: Callable[[Expr], str],
        fast_math: bool,
        scalars: Container[str] = (),
        is_hot: Callable[[Expr], bool] = lambda _: True,
        held: Container[Expr] | None = None,
    ) -> None:
        """`is_hot` says whether a value is computed for each element of a whole tile.

        What is `held` is in a variable or a fragment, which the simplifier does not look into. A macro has none.
        """
        self._leaf, self._fast_math, self._scalars, self._is_hot, self._held = leaf, fast_math, scalars, is_hot, held

    def operand(self, expr: Expr, of: str = "or") -> str:
        return self._code(expr).at(LEVELS[of])

    def number(self, expr: Expr) -> str:
        """For a place that gives a constant its type."""
        return untyped(self._code(expr)).text

    def assigned(self, value: Expr) -> str:
        """A whole right side, where no arithmetic meets a large constant."""
        return (_unhidden(value) or self._code(value)).at(LEVELS["or"])

    def stored_test(self, test: Expr) -> str:
        """For a fragment, which the simplifier does not look into."""
        return bare_test(self._code(test)).at(LEVELS["or"])

    def condition(self, test: Expr) -> str:
        """Of a branch. If two parts cannot fold, its `else` tells the simplifier nothing of either."""
        parts = conjuncts(test)
        if sum(any(node in (self._held or ()) for node in part.children) for part in parts) < 2:
            return self.operand(test)
        return reduce(lambda left, right: infix(left, "&", right), (bare_test(self._code(p)) for p in parts)).text

    def division(self, expr: Expr) -> str:
        """For operands of which one is unsigned."""
        assert isinstance(expr, Op)
        return typed_infix(self._code(expr.args[0]), OPERATIONS[expr.name].symbol, self._code(expr.args[1])).text

    def _code(self, expr: Expr) -> Code:
        return code_of(expr, self._leaf, self._scalars, self._own)

    def _choice(self, choice: Op, args: list[Code]) -> Code:
        """In the second arm, the simplifier takes the opposite of a bare test to hold, which is wrong for NaN.

        So no other test may be there, nor come there with a scalar that TileLang writes out.
        """
        test, *arms = choice.args
        has_tests = any(isinstance(node, Call) or node.dtype == BOOL for node in walk(*arms))
        is_plain = not has_tests and (self._held is None or any(node in self._held for node in walk(test)))
        codes = [_unhidden(arm) or code for arm, code in zip(arms, args[1:], strict=True)]
        return call("T.if_then_else", bare_test(args[0]) if is_plain else args[0], *_typed_by_one(codes, choice))

    def _could_narrow_a_long_shift(self, expr: Op, args: list[Code]) -> bool:
        """TileLang computes in 32 bits what it finds to fit in them, whatever the count of a shift."""
        if expr.name != "shr" or expr.dtype != I64:
            return False
        value, count = expr.args
        is_unknown = value in (self._held or ()) or args[0].text in self._scalars
        return not is_unknown and not (isinstance(count, Const) and count.value < I32.bits)

    def _unsigned(self, bits: Expr) -> Code | None:
        """Arithmetic on the bits of floats, in a type that wraps by itself."""
        match bits:
            case Const(value=int(number)):
                return call("T.uint32", integer_text(number % 2**I32.bits))
            case Op(name="bitcast", args=(value,)) if value.dtype == F32:
                return call("T.reinterpret", self._code(value), "T.uint32")
            case Op(name="and", args=(_, Const(value=mask))) if mask >= 0 and not _wraps(bits):
                return call("T.uint32", self._code(bits))
            case Op(name="add" | "sub" | "and" | "or" | "xor" as name, args=args):
                left, right = map(self._unsigned, args)
                return left and right and infix(left, OPERATIONS[name].symbol, right)
        return None

    def _converts_an_unknown(self, value: Expr) -> bool:
        """An integer that the simplifier cannot find to be a constant, and which so needs no hiding."""
        match value.args[0] if isinstance(value, Op) and value.name == "cast" else None:
            case Op(name="and", args=(Op(name="shr", args=(bits, _)), Const())) | (Value() as bits):
                return bits in (self._held or ())
            case Op(name="index_add", args=(start, Position())):
                return not axes_in(start)
        return False

    def _needs_no_hiding(self, total: Op) -> bool:
        plain = [arg for arg in total.args if not self._converts_an_unknown(arg)]
        return len(plain) == 1 and not needs_hiding(total, *plain)

    def _wrapping_sum(self, total: Op) -> Code | None:
        """Of a held value and a number. The simplifier does not look into a reinterpretation."""
        match total:
            case Op(name="add" | "sub" as name, args=(Value() as value, Const(value=int(number)))):
                if total.dtype == I32 and number > 0 and value in (self._held or ()) and not self._is_hot(total):
                    bits = call("T.reinterpret", self._code(value), "T.uint32")
                    return call("T.reinterpret", infix(bits, OPERATIONS[name].symbol, Code(str(number))), "T.int32")
        return None

    def _own(self, expr: Expr, args: list[Code]) -> Code | None:
        if isinstance(expr, TileSize):
            return Number(f"{type_name(expr.dtype)}({expr.name})", bare=expr.name)
        if not isinstance(expr, Op):
            return None
        if isinstance(expr, Call) and expr.routine == RANDOM_WORD:
            return c_call(expr.routine.name, expr.dtype, list(map(untyped, args)))
        if isinstance(expr, Call) and expr.routine.is_handwritten:  # C code, which hides its arguments itself
            return call(macro_name(expr.routine), *map(untyped, args))
        if expr.name == "shuffle":  # only in the steps of a tile-level kernel
            return call("T.shfl_xor", args[0], untyped(args[1]))
        if dividend := rounded_up(expr):
            return call("T.ceildiv", self.operand(dividend), self.number(expr.args[1]))
        if expr.name in _DIVISIONS and not is_division(expr):  # TileLang must see through subscripts to join accesses
            return typed_infix(args[0], OPERATIONS[expr.name].symbol, args[1])
        if expr.name == "cast" and (
            expr.dtype == F32 or (expr.args[0].dtype, expr.dtype) == (I32, I64) or _fits_i32(expr)
        ):
            return call(type_name(expr.dtype), args[0])
        if self._could_narrow_a_long_shift(expr, args):
            return typed_infix(call("_opaque", args[0]), ">>", args[1])
        if is_choice(expr):
            return self._choice(expr, args)
        if expr.dtype == BOOL and expr.args[0] in (self._held or ()) and (bound := _unhidden(expr.args[-1])):
            return typed_infix(args[0], OPERATIONS[expr.name].symbol, bound)
        if expr.name == "isnan" and expr.args[0].dtype == F32:
            return call("T.isnan", *args)
        if expr.dtype != F32:
            return self._wrapping_sum(expr)
        if expr.name == "bitcast" and _wraps(bits := expr.args[0]) and (unsigned := self._unsigned(bits)):
            return call("T.reinterpret", unsigned, type_name(F32))
        if expr.name in ("add", "sub") and self._needs_no_hiding(expr):
            return typed_infix(args[0], OPERATIONS[expr.name].symbol, args[1])
        if is_clamp(expr) and isinstance(expr.args[0], Value) and not self._is_hot(expr):
            # One instruction more, and NaN passes without a helper. Of the two zeros, 0.0 is the greater.
            below = "<=" if expr.args[1] == const(0, F32) else "<"
            beyond = typed_infix(args[0], below if expr.name == "max" else ">", args[1])
            return call("T.if_then_else", beyond, untyped(args[1]), args[0])
        if expr.name == "pow" and not isinstance(expr.args[1], Const):  # TileLang multiplies out a constant power
            return call("T.pow", *args)
        if expr.name in _FUNCTIONS:
            return call(_FUNCTIONS[expr.name], *args)
        # TileLang would join plain products, which sm_100 then contracts.
        if self._fast_math:
            return None
        if expr.name == "div" and any(needs_hiding(expr, arg) for arg in expr.args):
            return call("T.ieee_fdiv", *args)
        if expr.name in ("mul", "fma"):
            return call("T.ieee_mul" if expr.name == "mul" else "T.ieee_fmaf", *_typed_by_one(args, expr))
        return None
