"""The syntax tree. Two trees are equal when they differ in layout alone."""

from __future__ import annotations

from dataclasses import dataclass, field

from dslc.errors import Span

ELLIPSIS = "..."  # the name of the leading dimensions, and of the index over them


@dataclass(frozen=True)
class Node:
    span: Span = field(compare=False, repr=False, kw_only=True)


# Expressions


@dataclass(frozen=True)
class Name(Node):
    name: str


@dataclass(frozen=True)
class Number(Node):
    value: bool | int | float
    hexadecimal: bool = False


@dataclass(frozen=True)
class Operator(Node):
    """A unary or a binary operator, `and`, `or` and `not` included."""

    symbol: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Comparison(Node):
    symbols: tuple[str, ...]
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Presence(Node):
    """`tensor is not none`, or with `present` false, `tensor is none`."""

    tensor: Name
    present: bool


@dataclass(frozen=True)
class Tuple(Node):
    items: tuple[Expression, ...]


@dataclass(frozen=True)
class Binder(Node):
    """An index, with or without `in start..stop`."""

    index: Name
    bounds: tuple[Expression, ...] = ()
    inclusive: bool = False


@dataclass(frozen=True)
class Element(Node):
    """`tensor[...]`, `tensor.mode[...]` or `tensor.mode(fill)[...]`."""

    tensor: Name
    subscripts: tuple[Expression | Binder, ...]
    mode: Name | None = None
    fill: Expression | None = None


@dataclass(frozen=True)
class Call(Node):
    """`clauses` follow the last argument, as in Python's generators: indices and filters, in order."""

    function: Name
    arguments: tuple[Expression, ...]
    clauses: tuple[Binder | Expression, ...] = ()
    keywords: tuple[tuple[Name, Expression], ...] = ()


Expression = Name | Number | Operator | Comparison | Presence | Tuple | Element | Call


# Statements


@dataclass(frozen=True)
class Type(Node):
    dtype: Name
    shape: tuple[Expression, ...] | None


@dataclass(frozen=True)
class Assign(Node):
    """Names a value or stores one. `operator` is `=`, `+=`, `-=`, `max=` or `min=`."""

    target: Expression
    operator: str
    value: Expression
    text: str = field(compare=False)


@dataclass(frozen=True)
class Declare(Node):
    name: Name
    type: Type
    fill: Expression | None
    text: str = field(compare=False)


@dataclass(frozen=True)
class Forall(Node):
    binders: tuple[Binder, ...]
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class For(Node):
    binder: Binder
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class If(Node):
    condition: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]


@dataclass(frozen=True)
class Require(Node):
    condition: Expression
    message: str | None
    text: str = field(compare=False)  # the condition's


@dataclass(frozen=True)
class Result(Node):
    """An expression on its own, which ends a function's body, or calls a kernel."""

    value: Expression


Statement = Assign | Declare | Forall | For | If | Require | Result


# Definitions


@dataclass(frozen=True)
class Constant(Node):
    name: Name
    default: Expression | None


@dataclass(frozen=True)
class Parameter(Node):
    name: Name
    type: Type
    inout: bool
    optional: bool
    default: Expression | None
    like: Name | None = None


@dataclass(frozen=True)
class Kernel(Node):
    name: Name
    constants: tuple[Constant, ...]
    parameters: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    body: tuple[Statement, ...]
    doc: str = field(compare=False)
    text: str = field(compare=False)  # the header's


@dataclass(frozen=True)
class Function(Node):
    name: Name
    parameters: Tuple  # of Names, and Tuples of them
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Import(Node):
    path: str


@dataclass(frozen=True)
class Items(Node):
    """The entries of a table, in square brackets."""

    items: tuple[Expression | Items, ...]


@dataclass(frozen=True)
class Const(Node):
    name: Name
    type: Type | None
    value: Expression | Items


Definition = Kernel | Function | Import | Const
