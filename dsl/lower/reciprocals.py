"""Divides by what the host knows, such as a number of tiles, with its reciprocal.

A GPU has no integer division. What stands in for it takes some twenty instructions that wait for each other, and a
block needs one for each index of its grid before it can start a load.
"""

from dataclasses import replace

from dslc.dtypes import I32, I64
from dslc.lower.arithmetic import convert
from dslc.lower.names import Names, names_in
from dslc.lower.pipeline import Launch, Pipeline, Source
from dslc.lower.rewriting import BodyRewriter
from dslc.program.build import cast, const, op
from dslc.program.expr import Const, Expr, Op, Var, walk
from dslc.tile.ir import Buffer, Let, Scalar, Value
from dslc.tile.verify import verify
from dslc.tile.walking import instructions

_WORD = 0xFFFFFFFF
_SAME_ON_HOST = frozenset({"add", "sub", "mul", "floordiv", "mod", "min", "max", "shr", "and", "cast"})


def with_reciprocals(pipeline: Pipeline) -> Pipeline:
    return replace(pipeline, launches=tuple(_Divisions(launch).multiplied() for launch in pipeline.launches))


def _bit_length(value: Expr) -> Expr:
    """Of a value from 0 to below 2^31."""
    length: Expr = const(0)
    for more in (16, 8, 4, 2, 1):
        is_longer = op("gt", op("shr", value, op("add", length, more - 1)), 0)
        length = op("add", length, op("where", is_longer, const(more), const(0)))
    return length


def _not_negative(value: Expr) -> Expr:
    """Compilers know this of a division's results. They need it to share the work on neighbouring addresses."""
    return op("and", value, int(I32.largest))


class _Divisions:
    def __init__(self, launch: Launch) -> None:
        self._launch, kernel = launch, launch.kernel
        self._parameters: list[Buffer | Scalar] = list(kernel.parameters)
        self._arguments: list[Source] = list(launch.arguments)
        self._names = Names(names_in(kernel))
        self._passed: dict[Expr, Value] = {}
        self._on_host: dict[Expr, Expr] = {}
        # A scalar that leaves the grid as it is may change with each call, which has no time for such work.
        fixed = set(walk(launch.blocks))
        for parameter, source in zip(kernel.parameters, launch.arguments, strict=True):
            if isinstance(parameter, Scalar) and isinstance(source, Expr) and source.dtype.kind == "int":
                variables = [node for node in walk(source) if isinstance(node, Var)]
                if variables and all(variable.is_size or variable in fixed for variable in variables):
                    self._on_host[parameter.value] = cast(source, parameter.value.dtype)
        for step in instructions(kernel.body):
            if isinstance(step, Let) and (known := self._known(step.value)):
                self._on_host[step.result] = known

    def multiplied(self) -> Launch:
        body = BodyRewriter(self._rule)(self._launch.kernel.body)
        if not self._passed:
            return self._launch
        verify(kernel := replace(self._launch.kernel, parameters=tuple(self._parameters), body=body))
        return replace(self._launch, kernel=kernel, arguments=tuple(self._arguments))

    def _known(self, value: Expr) -> Expr | None:
        """An integer of the kernel as an expression of the Program, if it is one."""
        if value.dtype not in (I32, I64):
            return None
        if isinstance(value, Const):
            return const(value.value, value.dtype)
        if isinstance(value, Op) and (name := value.name.removeprefix("index_")) in _SAME_ON_HOST:
            operands = tuple(filter(None, map(self._known, value.args)))
            return Op(value.dtype, name, operands) if len(operands) == len(value.args) else None
        return self._on_host.get(value)

    def _rule(self, node: Expr, rewritten: Expr) -> Expr:
        if not (isinstance(node, Op) and node.name in ("floordiv", "mod") and node.dtype == I32):
            return rewritten
        divisor = self._known(node.args[1])
        if divisor is None or not any(isinstance(each, Var) for each in walk(divisor)):
            return rewritten
        dividend = rewritten.children[0]
        quotient = self._quotient(dividend, op("max", cast(divisor, I64), 1))
        if node.name == "floordiv":
            return _not_negative(quotient)
        return _not_negative(op("sub", dividend, op("mul", quotient, self._pass("divisor", divisor))))

    def _quotient(self, dividend: Expr, divisor: Expr) -> Expr:
        """Below 2^31, n // d is n * (2^s // d + 1) >> s, where s is 31 more than the bits of d - 1."""
        shift = op("add", _bit_length(op("sub", divisor, 1)), I32.bits - 1)
        reciprocal = cast(op("add", op("floordiv", op("shl", const(1), shift), divisor), 1), I32)
        factors = (op("and", convert(each, I64), _WORD) for each in (dividend, self._pass("reciprocal", reciprocal)))
        return convert(op("shr", op("mul", *factors), convert(self._pass("shift", shift), I64)), I32)

    def _pass(self, name: str, source: Expr) -> Value:
        if source not in self._passed:
            self._passed[source] = Value(I32, self._names.new(name))
            self._parameters.append(Scalar(self._passed[source]))
            self._arguments.append(source)
        return self._passed[source]
