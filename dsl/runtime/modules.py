"""Plans the variants of each function in a printed module."""

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from dslc.backends.base import Backend
from dslc.backends.standalone.exports import Case, Export, Training, Variant
from dslc.backends.standalone.launcher import print_launchers
from dslc.backends.standalone.module import print_module
from dslc.errors import ArgumentError
from dslc.plan import Plan
from dslc.plan.classes import ArgumentClass, any_arguments
from dslc.plan.cost.cards import Card, card_for
from dslc.plan.schedule import UNPINNED, ScheduleError
from dslc.program.fresh import fresh_name
from dslc.program.ir import Program
from dslc.runtime.derivatives import check_wrt, passes_of, standing_alone
from dslc.runtime.held_rows import with_plain_logsumexps
from dslc.runtime.ladders import Ladder
from dslc.runtime.restating import lowered_plainly, printed_length
from dslc.runtime.samples import Sample, sample_call
from dslc.runtime.scalar_sizes import with_scalars_as_sizes
from dslc.runtime.simpler import with_one_outer_value, with_single_points, with_single_warps
from dslc.runtime.variants import Choice, Variants, backend_named

Request = tuple[Variants, Mapping[str, object], Choice]  # a kernel, with its own defines and schedule

_MOST_OPTIONAL = 8
_MOST_LADDERS = 2  # in one function, which each makes several times as long


def module_source(
    kernels: Sequence[Request], arch: str, *, grad: bool = False, wrt: Collection[str] | None = None
) -> str:
    """A standalone module with a function for each kernel."""
    card, backend = card_for(arch), backend_named(_one_backend(kernels))
    return print_module(exports_of(kernels, card, grad=grad, wrt=wrt), backend, card.arch)


def exports_of(
    kernels: Sequence[Request], card: Card, *, grad: bool = False, wrt: Collection[str] | None = None
) -> list[Export]:
    exports = [_export(*kernel, card) for kernel in kernels]
    if grad:
        check_wrt([export.cases[0].program for export in exports], wrt)
        taken = {export.signature.name for export in exports}
        exports = [
            replace(export, cases=tuple(_with_backward(case, *kernel, card, wrt, taken) for case in export.cases))
            for export, kernel in zip(exports, kernels, strict=True)
        ]
    return exports


def kernel_source(kernels: Sequence[Request], arch: str) -> str:
    """Only the kernels that are planned for contiguous tensors, each with a short launcher."""
    card, backend = card_for(arch), backend_named(_one_backend(kernels))
    exports = []
    for variants, defines, choice in kernels:
        sample = sample_call(variants, defines)
        access_bytes = variants.target(card, choice).access_bytes
        exact, open_rows = (sample.argument_class(access_bytes, exact_rows=is_exact) for is_exact in (True, False))
        sizes = zip(sample.program.sizes, exact.sizes, sample.with_any_rows(open_rows).sizes, strict=True)
        wide = replace(exact, sizes=tuple(own if size.name in defines else other for size, own, other in sizes))
        arguments, plan = _plan_for_class(variants, sample, wide, card, choice)
        plans = [plan]
        if backend.against_views and not _is_pinned(choice):
            others = (simpler(arguments, plan) for simpler in (with_plain_logsumexps, with_one_outer_value))
            plans += [other for other in others if other is not plan]
        cases = (_to_paste(arguments, each, backend) for each in plans)
        shortest = min(cases, key=lambda case: printed_length(case.planned[0].pipeline, backend))
        exports.append(_with_cases(variants, defines, sample, [shortest]))
    return print_launchers(exports, backend)


def _to_paste(arguments: ArgumentClass, plan: Plan, backend: Backend) -> Case:
    arguments, plan = with_scalars_as_sizes(arguments, plan)
    planned = Variant(arguments, lowered_plainly(plan, arguments, backend, backend.lower_to_paste))
    return Case(plan.context.program, frozenset(), (planned,), None)


def _one_backend(kernels: Sequence[Request]) -> str:
    backend, *others = dict.fromkeys(choice.backend for *_, choice in kernels)
    if others:
        raise ScheduleError(f"schedule: a module has one backend, not {backend} and {others[0]}; pick one --kernel")
    return backend


def _with_backward(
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
    passes = passes_of(variants.definition.steered_program(variants.settings(binding), case.absent), wrt, name)
    if passes is None:
        return case

    def export(program: Program) -> Export:
        alike, own = standing_alone(replace(program, name=fresh_name(program.name, taken)), variants, binding)
        made = _export(alike, own, Choice(choice.backend), card)
        return replace(made, sizes={name: size for name, size in made.sizes.items() if name in defines})

    return replace(case, training=Training(export(passes.forward), export(passes.backward), passes.wrt, passes.saved))


def _export(variants: Variants, defines: Mapping[str, object], choice: Choice, card: Card) -> Export:
    signature = variants.definition.signature
    optional = [parameter.name for parameter in signature.parameters if parameter.optional]
    if len(optional) > _MOST_OPTIONAL:
        raise ArgumentError(
            f"a standalone module has code for each choice of optional tensors, and takes at most {_MOST_OPTIONAL}; "
            f"{signature.name} has {len(optional)}"
        )
    unpinned, lower = replace(choice, schedule=UNPINNED), backend_named(choice.backend).lower_to_print
    access_bytes, cases = variants.target(card, choice).access_bytes, []
    for count in range(len(optional) + 1):
        for absent in map(frozenset, itertools.combinations(optional, count)):
            sample = sample_call(variants, defines, absent)
            # A schedule is written for the kernel with all of its optional tensors.
            own = unpinned if absent else choice
            arguments, plan = _plan_for_class(variants, sample, sample.roomy_class(access_bytes), card, own)
            is_free = 1 << len(optional) <= _MOST_LADDERS and not _is_pinned(own)
            rungs = Ladder(variants, defines, unpinned, absent, card).around(arguments, plan, is_free=is_free)
            general = _general_plan(variants, sample.program, arguments, card, unpinned)
            beside = [rung.pipeline for rung in rungs]
            cases.append(Case(sample.program, absent, tuple(rungs), lower(general, "general", beside)))
    return _with_cases(variants, defines, sample, cases)


def _general_plan(variants: Variants, program: Program, like: ArgumentClass, card: Card, choice: Choice) -> Plan:
    arguments = any_arguments(program, like)
    plan = variants.plan(program, arguments, card, choice)
    if backend_named(choice.backend).features.own_layout:
        return plan
    return with_single_points(arguments, with_single_warps(arguments, plan))


def _is_pinned(choice: Choice) -> bool:
    return bool(choice.schedule.choices or choice.schedule.launches)


def _with_cases(variants: Variants, defines: Mapping[str, object], sample: Sample, cases: Sequence[Case]) -> Export:
    signature = variants.definition.signature
    sizes = {name: sample.binding.values[name] for name in signature.sizes if name in defines}
    return Export(signature, sizes, tuple(cases), variants.fast_math, variants.reproducible)


def _plan_for_class(
    variants: Variants, sample: Sample, wide: ArgumentClass, card: Card, choice: Choice
) -> tuple[ArgumentClass, Plan]:
    """The schedule that the other forms show, for the `wide` class of arguments if it is legal there."""
    exact = sample.argument_class(card.access_bytes)
    shown = variants.plan(sample.program, exact, card, choice)
    # What is only the model's choice gives way to the wider class, and what the user pinned does not.
    for wanted in (Choice(choice.backend, shown.schedule), choice):
        with contextlib.suppress(ScheduleError):
            plan = variants.plan(sample.program, wide, card, wanted)
            stays = _is_pinned(choice) or backend_named(choice.backend).features.own_layout
            return wide, plan if stays else with_single_warps(wide, plan)
    return exact, shown
