"""Programs and expressions as text, for messages and `--emit ir`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from dslc.dtypes import BOOL
from dslc.errors import Span
from dslc.operations import OPERATIONS
from dslc.program.depth import deep_recursion
from dslc.program.expr import (
    FALSE,
    TRUE,
    Argument,
    Const,
    Exchange,
    Expr,
    Index,
    Named,
    Op,
    Read,
    Reduce,
    Scan,
    Tensor,
    Var,
    walk,
)
from dslc.program.ir import Program, Statement, nodes_in

_LEVELS = ("or", "and", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %", "unary", "**", "atom")
PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_LONG = 120  # characters

Labels = Callable[[Expr], str | None]


def fault_message(tensor: Tensor, span: Span) -> str:
    return f"{span.file}:{span.line}: a subscript of `{tensor.name}` is out of range\n    {span.text.strip()}"


@deep_recursion()
def show(expr: Expr, label: Labels = lambda _: None) -> str:
    """`expr` as a `.k` file spells it. `label` gives the names that stand for some of its nodes.

    A long part that occurs again is spelled once, as `($1 := ...)`, or the text could double with each step.
    """

    def is_name(node: Expr) -> bool:
        return isinstance(node, Named) or bool(label(node))

    uses = Counter(child for node in walk(expr, stop=is_name) if not is_name(node) for child in node.children)
    repeated: dict[Expr, str] = {}

    def operand(node: Expr, above: int = -1) -> str:
        if name := label(node) or repeated.get(node):
            return name
        text, symbol = _spell(node, operand)
        if uses[node] > 1 and len(text) > _LONG:
            repeated[node] = f"${len(repeated) + 1}"
            return f"({repeated[node]} := {text})"
        return f"({text})" if PRECEDENCE[symbol] <= above else text

    return operand(expr)


def _spell(node: Expr, operand: Callable[..., str]) -> tuple[str, str]:
    """The text of a node, and the symbol whose precedence it has."""

    def listed(nodes: Iterable[Expr]) -> str:
        return ", ".join(map(operand, nodes))

    match node:
        case Const():
            return str(node.value).lower(), "unary" if node.value < 0 else "atom"
        case Var() | Index() | Named():
            return node.name, "atom"
        case Argument():
            return f"{'ab'[node.side]}{node.item}", "atom"
        case Op(name="cast"):
            return f"{node.dtype}({listed(node.args)})", "atom"
        case Op(name="bitcast"):
            return f"bitcast({listed(node.args)}, {node.dtype})", "atom"
        case Op() if symbol := getattr(OPERATIONS.get(node.name.removeprefix("index_")), "symbol", ""):
            if len(node.args) == 1:
                text = operand(node.args[0], PRECEDENCE["*"])
                return (f"not {text}", "and") if node.dtype == BOOL else (f"{symbol}{text}", "unary")
            symbol = node.name if node.dtype == BOOL and node.name in ("and", "or") else symbol
            level = PRECEDENCE[symbol]
            chains = symbol != "**" and level != PRECEDENCE["<"]
            return f"{operand(node.args[0], level - chains)} {symbol} {operand(node.args[1], level)}", symbol
        case Op():
            return f"{node.name}({listed(node.args)})", "atom"
        case Read():
            filled = node.fill != Const(node.dtype, node.dtype.convert(0))
            mode = f".{node.boundary}" if node.boundary else f".fill({operand(node.fill)})" if filled else ""
            return f"{_version(node.tensor, node.version)}{mode}[{listed(node.subscripts)}]", "atom"
        case Exchange():
            partner = node.bits if node.fixed else f"{node.along.name} ^ {node.bits}"
            return f"exchange({operand(node.value)}, {node.along.name}={partner})", "atom"
        case Reduce():
            keep = "" if node.filter == TRUE else f" if {operand(node.filter)}"
            return _reduction_text(node, f"{listed(node.values)} for {_ranges(node.axes, operand)}{keep}"), "atom"
        case Scan():
            options = [f"{name}=true" for name in ("reverse", "exclusive") if getattr(node, name)]
            options += [] if node.reset == FALSE else [f"reset={operand(node.reset)}"]
            options += [f"seed=({listed(node.seed)})"] if node.seed else []
            return _reduction_text(node, ", ".join([listed(node.values), f"along={node.along.name}", *options])), "atom"
    raise TypeError(f"no spelling for a {type(node).__name__}")


def _version(tensor: Tensor, version: int) -> str:
    return tensor.name if tensor.role == "input" else f"{tensor.name}@{version}"


def _reduction_text(node: Reduce | Scan, inside: str) -> str:
    if not isinstance(node.how, str):
        return f"{type(node).__name__.lower()}({node.how.name}, {inside})[{node.item}]"
    return f"{'cum' if isinstance(node, Scan) and node.how != 'linrec' else ''}{node.how}({inside})"


def _ranges(axes: Sequence[Index], operand: Callable[[Expr], str]) -> str:
    return ", ".join(f"{axis.name} in {operand(axis.start)}..{operand(axis.stop)}" for axis in axes)


def show_tensor(tensor: Tensor) -> str:
    return f"{tensor.name}: {tensor.dtype}[{', '.join(map(show, tensor.shape))}]"


def show_statements(statements: Sequence[Statement]) -> list[str]:
    """One line a statement, after lines that define the named and the shared values that it is first to use."""
    uses = Counter(child for node in nodes_in(*statements) for child in node.children)
    labels: dict[Expr, str] = {}
    taken: Counter[str] = Counter()
    lines = []
    for statement in statements:
        for node in walk(*statement.expressions, stop=labels.__contains__):
            shared = uses[node] > 1 and node.depth > 4 and not isinstance(node, Index)
            if node not in labels and (shared or isinstance(node, Named)):
                name, value = (node.name, node.value) if isinstance(node, Named) else ("%", node)
                taken[name] += 1
                name += f".{taken[name] - 1}" * (taken[name] > 1 or name == "%")
                lines.append(f"{name}: {node.dtype} = {show(value, labels.get)}")
                labels[node] = name
        lines.append(_show_store(statement, lambda expr: show(expr, labels.get)))
    return lines


def _show_store(statement: Statement, text: Callable[[Expr], str]) -> str:
    sign = {None: "=", "add": "+=", "max": "max=", "min": "min="}[statement.accumulate]
    target = f"{_version(statement.tensor, statement.version)}[{', '.join(map(text, statement.subscripts))}]"
    domain = f" for {_ranges(statement.axes, text)}" if statement.axes else ""
    guard = "" if statement.guard == TRUE else f" if {text(statement.guard)}"
    return f"{target} {sign} {text(statement.value)}{domain}{guard}"


def show_program(program: Program) -> str:
    """In this text `y@2` is `y` after its second store."""
    constants = ", ".join(f"{name} = {str(value).lower()}" for name, value in program.constants)
    lines = [
        f"scalar {entry.name}: {entry.dtype}" if isinstance(entry, Var) else f"{entry.role} {show_tensor(entry)}"
        for entry in (*program.parameters, *program.outputs, *program.temporaries)
    ]
    lines += [f"require {show(requirement.condition)}" for requirement in program.requirements]
    lines += show_statements(program.statements)
    return "\n".join([f"program {program.name}[{constants}]", *(f"    {line}" for line in lines)])
