"""The two passes of training for one choice of compile-time parameters, as commands print them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from dslc.derive import Derived, forward_of, pure
from dslc.derive.forward import differentiable
from dslc.derive.text import print_kernels
from dslc.errors import ArgumentError
from dslc.program.ir import Program
from dslc.runtime.binding import Binding
from dslc.runtime.samples import sample_call
from dslc.runtime.values import value_names
from dslc.runtime.variants import Variants

Kernels = Collection[tuple[Variants, Mapping[str, object]]]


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


def standing_alone(program: Program, variants: Variants, binding: Binding) -> tuple[Variants, dict[str, object]]:
    """One of a kernel's passes as a kernel of its own, with the values that plan it for the same sizes."""
    derived = Derived.of(variants.definition.source, program)
    alike = Variants(derived, fast_math=variants.fast_math, reproducible=variants.reproducible)
    return alike, {name: binding.values[name] for name in value_names(derived.signature)}


def passes_of_each(kernels: Kernels, wrt: Collection[str] | None) -> list[tuple[Program, Passes, Variants, Binding]]:
    """Of the kernels that have gradients."""
    bindings = [(variants, sample_call(variants, defines).binding) for variants, defines in kernels]
    programs = [variants.definition.steered_program(variants.settings(binding)) for variants, binding in bindings]
    check_wrt(programs, wrt)
    pairs = zip(programs, bindings, strict=True)
    found = [(program, passes, *own) for program, own in pairs if (passes := passes_of(program, wrt, program.name))]
    if not found:
        names = ", ".join(program.name for program in programs)
        raise ArgumentError(f"{names}: there is no gradient without a float tensor on both sides")
    return found


def gradient_source(kernels: Kernels, wrt: Collection[str] | None) -> str:
    """`.k` text with `NAME_forward` and `NAME_backward` for each kernel that has gradients."""
    parts = []
    for program, passes, *_ in passes_of_each(kernels, wrt):
        fixed = ", ".join(f"{name} = {str(value).lower()}" for name, value in program.constants)
        subject = f"`{program.name}`" + f" with {fixed}" * bool(fixed)
        more = ", ".join(passes.statistics)
        saves = f"\nIt also gives {more}, for the backward pass." * bool(more)
        parts.append((passes.forward, f"{subject}.{saves}"))
        parts.append((passes.backward, f"The gradients of {subject}."))
    return print_kernels(parts)
