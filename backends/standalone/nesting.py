"""Refuses a kernel whose loops and branches nest more deeply than Python allows."""

from dslc.backends.base import Source
from dslc.errors import CompileError, Diagnostic
from dslc.program.expr import Expr, Reduce, walk
from dslc.program.ir import Program, Statement

_HINT = "Python nests at most 20 loops: join some ranges into one, or keep an inner reduction in a temporary"


def check_nesting(source: Source, program: Program) -> None:
    """Python itself is asked, since each backend adds blocks of its own."""
    try:
        compile(source.definition, program.name, "exec")
    except SyntaxError as error:
        if not error.msg.startswith("too many"):
            raise
        message = f"in a standalone module, this statement is past a limit of Python: {error.msg}"
        raise CompileError([Diagnostic(max(program.statements, key=_loops).span, message, _HINT)]) from None


def _loops(statement: Statement) -> int:
    depths: dict[Expr, int] = {}
    for node in walk(*statement.expressions):
        own = len(node.axes) if isinstance(node, Reduce) else 0
        depths[node] = own + max((depths[child] for child in node.children), default=0)
    return len(statement.axes) + max(depths.values())
