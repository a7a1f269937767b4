"""Finds the kind of each compile-time parameter, and values with which to check a kernel before any call."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Literal

from dslc.check.names import descendants, free_names
from dslc.dtypes import BF16, BOOL, F32, F64, I16, I32, I64, U8, DType
from dslc.program import build
from dslc.program.expr import Const, Expr, Var, rewriter
from dslc.program.signature import Signature
from dslc.syntax import tree

Kind = Literal["dtype", "int", "bool"]
Setting = DType | int | bool

_MIXED_TRIALS = 16


def kinds_by_use(kernel: tree.Kernel) -> dict[str, Kind]:
    """The kind that each compile-time parameter has if no default says."""
    types = [parameter.type for parameter in (*kernel.parameters, *kernel.outputs)]
    names = [constant.name.name for constant in kernel.constants]
    nodes = list(descendants(*types, *kernel.body, *filter(None, (constant.default for constant in kernel.constants))))
    dtypes = {name.name for node in nodes for name in dtypes_in(node) if isinstance(name, tree.Name)}
    sizes = {name.name for node in nodes if isinstance(node, tree.Type | tree.Binder) for name in free_names(node)}
    tests = {id(name) for node in nodes for name in _conditions_in(node)}
    uses = [node for node in nodes if isinstance(node, tree.Name)]
    bools = {use.name for use in uses if id(use) in tests} - {use.name for use in uses if id(use) not in tests}
    return {name: "dtype" if name in dtypes else "bool" if name in bools - sizes else "int" for name in names}


def dtypes_in(node: tree.Node) -> tuple[tree.Node, ...]:
    match node:
        case tree.Type():
            return (node.dtype,)
        case tree.Call(tree.Name("bitcast" | "largest")):
            return node.arguments[-1:]
        case tree.Call():
            return (node.function,)
    return ()


def _conditions_in(node: tree.Node) -> tuple[tree.Node, ...]:
    match node:
        case tree.If() | tree.Require():
            return (node.condition,)
        case tree.Operator("and" | "or" | "not"):
            return node.operands
        case tree.Call(tree.Name("where")):
            return node.arguments[:1]
        case tree.Call():
            options = [value for name, value in node.keywords if name.name in ("reverse", "exclusive", "reset")]
            return (*node.clauses, *options)
    return ()


def trials(signature: Signature) -> Iterator[dict[str, Setting]]:
    """The defaults, with likely values for the dtypes and bools that have none. Such an integer is left out."""
    open_dtypes, open_bools = (
        [constant.name for constant in signature.constants if constant.kind == kind and constant.default is None]
        for kind in ("dtype", "bool")
    )
    mixed = itertools.islice(itertools.product((F32, I32), repeat=len(open_dtypes)), _MIXED_TRIALS)
    alike = ((dtype,) * len(open_dtypes) for dtype in (I32, BF16, I16, U8, F64, I64, BOOL))
    for dtypes in dict.fromkeys([*mixed, *alike]):
        for flag in (True, False) if open_bools else (True,):
            chosen: dict[str, Setting] = {
                **dict(zip(open_dtypes, dtypes, strict=True)),
                **dict.fromkeys(open_bools, flag),
            }
            yield _with_defaults(signature, chosen)


def _with_defaults(signature: Signature, chosen: Mapping[str, Setting]) -> dict[str, Setting]:
    settings = dict(chosen)
    for constant in signature.constants:
        default = constant.default
        if isinstance(default, str):
            settings[constant.name] = settings[default]
        elif isinstance(default, Expr):
            value = _substituted(default, settings)
            if isinstance(value, Const) and isinstance(value.value, int):
                settings[constant.name] = value.value
        elif default is not None:
            settings[constant.name] = default
    return settings


def _substituted(expr: Expr, settings: Mapping[str, Setting]) -> Expr:
    def rule(node: Expr) -> Expr:
        value = settings.get(node.name) if isinstance(node, Var) else None
        return build.const(value, node.dtype) if isinstance(value, int) else build.folded(node)

    return rewriter(rule)(expr)
