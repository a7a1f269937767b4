"""Puts a checked kernel's Program together, once the range of every index is known."""

from collections.abc import Mapping
from dataclasses import replace

from dslc.check.context import State
from dslc.program import build
from dslc.program.expr import Expr, Read, rewriter, walk
from dslc.program.ir import Program
from dslc.program.prove import Facts


def assemble(header: Program, state: State, inferred: Mapping[Expr, Expr], facts: Facts) -> Program:
    """`header` with the kernel's body, in which each range's placeholder gives way to the `inferred` size."""
    plain = rewriter(lambda node: build.folded(build.unnamed(node)))
    sizes = {placeholder: plain(size) for placeholder, size in inferred.items()}

    def dimension(extent: Expr) -> Expr:
        size = sizes.get(extent) or plain(extent)
        return size if facts.at_most(0, size) else build.op("max", size, 0)  # an empty range may end below 0

    shaped = {old: replace(old, shape=tuple(map(dimension, old.shape))) for old in state.temporaries.values()}

    def finished(node: Expr) -> Expr:
        if isinstance(node, Read) and node.tensor in shaped:
            return replace(node, tensor=shaped[node.tensor])
        return build.folded(node)

    finish = rewriter(finished, sizes)
    program = replace(
        header,
        temporaries=tuple(shaped.values()),
        requirements=tuple(replace(old, condition=plain(old.condition)) for old in state.requirements),
        statements=tuple(replace(s.map(finish), tensor=shaped.get(s.tensor, s.tensor)) for s in state.statements),
    )
    return _without_unused(program)


def _without_unused(program: Program) -> Program:
    """Drops the temporaries and sizes that only absent tensors, or code that is left out, would have used."""
    nodes = set(walk(*(expr for statement in program.statements for expr in statement.expressions)))
    touched = {node.tensor for node in nodes if isinstance(node, Read)} | {s.tensor for s in program.statements}
    temporaries = tuple(tensor for tensor in program.temporaries if tensor in touched)
    shapes = (size for tensor in (*program.interface, *temporaries) for size in tensor.shape)
    nodes.update(walk(*shapes, *(requirement.condition for requirement in program.requirements)))
    return replace(program, temporaries=temporaries, sizes=tuple(size for size in program.sizes if size in nodes))
