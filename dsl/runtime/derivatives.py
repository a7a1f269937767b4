"""The two passes of training for one choice of compile-time parameters, as commands print them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from dslc.derive import forward_of, pure
from dslc.derive.forward import differentiable
from dslc.derive.text import print_kernels
from dslc.errors import ArgumentError
from dslc.program.ir import Program
from dslc.runtime.samples import sample_call
from dslc.runtime.variants import Variants


@dataclass(frozen=True)
class Passes:
    forward: Program
    backward: Program  # takes the parameters, then what was saved, then the gradient of each float result
    wrt: tuple[str, ...]
    statistics: tuple[str, ...]  # the outputs that only the backward pass wants
    saved: tuple[int, ...]  # places among the outputs


def passes_of(program: Program, wrt: Collection[str] | None, name: str) -> Passes | None:
    """None if no gradient can pass. `program` is steered, and by default all of its float tensors are `wrt`."""
    program = replace(pure(program), name=name)
    inputs = tuple(each for each in differentiable(program) if wrt is None or each in wrt)
    if not inputs or not any(output.dtype.is_float for output in program.outputs):
        return None
    forward = forward_of(program)
    backward = forward.backward(inputs)
    statistics = tuple(each.name for each in forward.saved)
    saved = tuple(map(forward.program.outputs.index, backward.saved))
    return Passes(forward.program, backward.program(forward.unused_seeds(backward)), inputs, statistics, saved)


def check_wrt(programs: Collection[Program], wrt: Collection[str] | None) -> None:
    known = list(dict.fromkeys(name for program in programs for name in differentiable(program)))
    if unknown := [name for name in wrt or () if name not in known]:
        raise ArgumentError(f"wrt: expected float tensors among the parameters ({', '.join(known)}), got {unknown[0]}")


def gradient_source(kernels: Collection[tuple[Variants, Mapping[str, object]]], wrt: Collection[str] | None) -> str:
    """`.k` text with `NAME_forward` and `NAME_backward` for each kernel that has gradients."""
    programs = [v.definition.steered_program(v.settings(sample_call(v, defines).binding)) for v, defines in kernels]
    check_wrt(programs, wrt)
    parts = []
    for program in programs:
        if passes := passes_of(program, wrt, program.name):
            fixed = ", ".join(f"{name} = {str(value).lower()}" for name, value in program.constants)
            subject = f"`{program.name}`" + f" with {fixed}" * bool(fixed)
            more = ", ".join(passes.statistics)
            saves = f"\nIt also gives {more}, for the backward pass." * bool(more)
            parts.append((passes.forward, f"{subject}.{saves}"))
            parts.append((passes.backward, f"The gradients of {subject}."))
    if not parts:
        names = ", ".join(program.name for program in programs)
        raise ArgumentError(f"{names}: there is no gradient without a float tensor on both sides")
    return print_kernels(parts)
