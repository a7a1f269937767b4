"""Prints combiners and routines as macros."""

from collections.abc import Iterable, Sequence

from dslc.backends.outlining import Routine, routines_in, routines_of
from dslc.backends.standalone.text import tuple_text
from dslc.backends.tilelang.body import Body
from dslc.backends.tilelang.expressions import macro_name
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.spelling import Speller, is_choice
from dslc.backends.tilelang.tiles import Tile
from dslc.backends.wrapping import INDENT, summary_lines, wrap
from dslc.program.expr import Expr
from dslc.tile import ir


def combiner_macro(function: ir.Function, name: str, kernel: ir.Kernel, names: Names) -> str:
    """The caller stores the results one by one, so each is made of this call's own variables."""
    body = Body(kernel, names, depth=0)
    with body.block(_header(body, name, (*function.earlier, *function.later))):
        body.line(f"return {tuple_text(_result_texts(body, function.body, function.results))}")
    return "\n".join(["@T.macro", *body.lines])


def own_macros(kernel: ir.Kernel, names: Names) -> dict[Routine, str]:
    """The routines that serve only this kernel, for the function that makes it. Each follows an empty line."""
    macros = {}
    for routine in (routine for routine in routines_of(kernel) if not routine.purpose):
        body = Body(kernel, names, depth=1)
        with body.block(_header(body, macro_name(routine), routine.parameters)):
            [result] = _result_texts(body, routine.body, [routine.result])
            body.line(f"return {result}")
        macros[routine] = "\n".join(["", f"{INDENT}@T.macro", *body.lines])
    return macros


def stands_alone(routine: Routine) -> bool:
    """Whether it calls none of a kernel's own routines."""
    return all(called.purpose for called in routines_in(*(let.value for let in routine.body), routine.result))


def shared_macros(routines: Iterable[Routine]) -> list[str]:
    return [_shared_macro(routine) for routine in routines if routine.purpose]


def _shared_macro(routine: Routine) -> str:
    """It has no variables, which a `T.Parallel` loop could not hold."""

    def name_of(leaf: Expr) -> str:
        assert isinstance(leaf, ir.Value)
        return leaf.name

    spell = Speller(name_of, fast_math=False)
    statements = []
    for let in routine.body:
        value = spell.operand(let.value)  # TileLang would write a choice out at each use, and CUDA branch around it
        statements.append(f"{let.result.name} = {f'_opaque({value})' if is_choice(let.value) else value}")
    statements.append(f"return {spell.operand(routine.result)}")
    head = ["@T.macro", f"def {macro_name(routine)}({', '.join(map(name_of, routine.parameters))}):"]
    body = [line for statement in statements for line in wrap(statement, INDENT)]
    return "\n".join([*head, *summary_lines(routine.purpose, INDENT), *body])


def _header(body: Body, name: str, parameters: Sequence[ir.Value]) -> str:
    body.tiles = {value: Tile(body.names.of(value.name)) for value in parameters}
    return f"def {name}({', '.join(tile.name for tile in body.tiles.values())}):"


def _result_texts(body: Body, lets: Sequence[ir.Let], results: Sequence[Expr]) -> list[str]:
    for let in lets:
        body.define(let.result, let.value)
    return [body.show(body.prepared(result)) for result in results]
