"""What a kernel looks like at each stage of compiling. None of it needs a GPU, and only compiled forms a toolchain."""

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from dslc.backends import BACKENDS
from dslc.backends.standalone.exports import Case, Export, Training
from dslc.backends.standalone.module import print_module
from dslc.derive import Derived
from dslc.derive.tape import fresh_name
from dslc.errors import ArgumentError
from dslc.lower import lower
from dslc.lower.pipeline import Pipeline
from dslc.plan import Plan, explain
from dslc.plan.classes import ArgumentClass, any_arguments
from dslc.plan.cost.cards import Card, card_for
from dslc.plan.schedule import UNPINNED, ScheduleError
from dslc.plan.schedule_text import show_schedule
from dslc.program.ir import Program
from dslc.program.text import show_program
from dslc.runtime.binaries import binaries_for
from dslc.runtime.derivatives import check_wrt, gradient_source, passes_of
from dslc.runtime.samples import Sample, sample_call
from dslc.runtime.values import value_names
from dslc.runtime.variants import Choice, Variants, backend_named
from dslc.tile.ir import Kernel
from dslc.tile.text import show_kernel

_MOST_OPTIONAL = 8
_WHOLE_FORMS = ("source", "grad", "plan", "schedule")
_OWN_FORMS = ("source", "grad", "ir", "plan", "schedule")


def forms() -> list[str]:
    compiled = (form for backend in BACKENDS.values() for form in backend.forms)
    return list(dict.fromkeys([*_OWN_FORMS, *compiled, "cubin"]))


def default_backend(form: str) -> str:
    """The first backend that has this form."""
    return next((name for name, backend in BACKENDS.items() if form in backend.forms), next(iter(BACKENDS)))


def emit(
    variants: Variants, form: str, choice: Choice, arch: str, defines: Mapping[str, object], launch: int | None = None
) -> str | bytes:
    """Any form but a cubin is text. The parts of several launches follow one another, unless `launch` picks one."""
    backend, card = backend_named(choice.backend), card_for(arch)
    offered = [*_OWN_FORMS, *backend.forms, "cubin"]
    if form not in offered:
        owner = f", which comes from the {default_backend(form)} backend" if form in forms() else ""
        raise ArgumentError(f"the {backend.name} backend emits {', '.join(offered)}, and not {form}{owner}")
    if launch is not None and form in _WHOLE_FORMS:
        raise ArgumentError(f"launch: the {form} always holds every launch")
    if form == "source":
        return module_source([(variants, defines, choice)], arch)
    if form == "grad":
        return gradient_source([(variants, defines)], None)
    sample = sample_call(variants, defines)
    arguments = sample.argument_class(card.access_bytes)
    plan = variants.plan(sample.program, arguments, card, choice)
    if form == "plan":
        return _joined([explain(plan, sample.binding.values)])
    if form == "schedule":
        sizes = ", ".join(f"{size.name}={sample.binding.values[size.name]}" for size in sample.program.sizes)
        text = show_schedule(sample.program.name, replace(plan.schedule, backend=backend.name))
        return f"# Planned on {card.arch}{f' for {sizes}' if sizes else ''}.\n{text}"
    kernels = _pick(variants.pipeline(sample.program, arguments, card, choice), launch)
    if form == "ir":
        return _joined([show_program(sample.program), *map(show_kernel, kernels)])
    if form == "cubin":
        return b"".join(binary.cubin for binary in binaries_for(backend, kernels, card.arch))
    return _joined([backend.emit(kernel, card.arch, form) for kernel in kernels])


def _pick(pipeline: Pipeline, number: int | None) -> list[Kernel]:
    kernels = [launch.kernel for launch in pipeline.launches]
    if number is not None and not 1 <= number <= len(kernels):
        raise ArgumentError(f"launch: expected a number from 1 to {len(kernels)}, got {number}")
    return kernels if number is None else [kernels[number - 1]]


def _joined(parts: Sequence[str]) -> str:
    return "\n\n".join(part.rstrip("\n") for part in parts) + "\n"


def module_source(
    kernels: Sequence[tuple[Variants, Mapping[str, object], Choice]],
    arch: str,
    *,
    grad: bool = False,
    wrt: Collection[str] | None = None,
) -> str:
    """A standalone module with a function for each kernel, which comes with its own defines and schedule."""
    card = card_for(arch)
    backend, *others = dict.fromkeys(choice.backend for *_, choice in kernels)
    if others:
        raise ScheduleError(f"schedule: a module has one backend, not {backend} and {others[0]}; pick one --kernel")
    exports = [_export(variants, defines, card, choice) for variants, defines, choice in kernels]
    if grad:
        check_wrt([export.cases[0].program for export in exports], wrt)
        taken = {export.signature.name for export in exports}
        exports = [
            replace(export, cases=tuple(_trained(case, *kernel, card, wrt, taken) for case in export.cases))
            for export, kernel in zip(exports, kernels, strict=True)
        ]
    return print_module(exports, backend_named(backend), card.arch)


def _trained(
    case: Case,
    variants: Variants,
    defines: Mapping[str, object],
    choice: Choice,
    card: Card,
    wrt: Collection[str] | None,
    taken: set[str],
) -> Case:
    """`taken` has the names of the module's functions."""
    binding = sample_call(variants, defines, case.absent).binding
    name = "_without_".join([case.program.name, *sorted(case.absent)])
    passes = passes_of(variants.definition.steered_program(binding.constants, case.absent), wrt, name)
    if passes is None:
        return case

    def export(program: Program) -> Export:
        derived = Derived.of(variants.definition.source, replace(program, name=fresh_name(program.name, taken)))
        names = value_names(derived.signature)
        own = {name: binding.values[name] for name in names}  # so that all are planned for the same sizes
        made = _export(Variants(derived, fast_math=variants.fast_math), own, card, Choice(choice.backend))
        return replace(made, sizes={name: size for name, size in made.sizes.items() if name in defines})

    return replace(case, training=Training(export(passes.forward), export(passes.backward), passes.wrt, passes.saved))


def _export(variants: Variants, defines: Mapping[str, object], card: Card, choice: Choice) -> Export:
    signature = variants.definition.signature
    optional = [parameter.name for parameter in signature.parameters if parameter.optional]
    if len(optional) > _MOST_OPTIONAL:
        raise ArgumentError(
            f"a standalone module has code for each choice of optional tensors, and takes at most {_MOST_OPTIONAL}; "
            f"{signature.name} has {len(optional)}"
        )
    unpinned = replace(choice, schedule=UNPINNED)
    cases = []
    for count in range(len(optional) + 1):
        for absent in map(frozenset, itertools.combinations(optional, count)):
            sample = sample_call(variants, defines, absent)
            # A schedule is written for the kernel with all of its optional tensors.
            arguments, planned = _planned_variant(variants, sample, card, unpinned if absent else choice)
            general = variants.plan(sample.program, any_arguments(sample.program, arguments), card, unpinned)
            cases.append(Case(sample.program, absent, arguments, lower(planned), lower(general, "general")))
    sizes = {name: sample.binding.values[name] for name in signature.sizes if name in defines}
    return Export(signature, sizes, tuple(cases), variants.fast_math)


def _planned_variant(variants: Variants, sample: Sample, card: Card, choice: Choice) -> tuple[ArgumentClass, Plan]:
    """The schedule that the other forms show, for as wide a class of arguments as it is legal for."""
    access_bytes = variants.target(card, choice).access_bytes
    exact, roomy = sample.argument_class(card.access_bytes), sample.roomy_class(access_bytes)
    shown = variants.plan(sample.program, exact, card, choice)
    # What is only the model's choice gives way to the wider class, and what the user pinned does not.
    for wanted in (Choice(choice.backend, shown.schedule), choice):
        with contextlib.suppress(ScheduleError):
            return roomy, variants.plan(sample.program, roomy, card, wanted)
    return exact, shown
