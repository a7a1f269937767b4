"""What a kernel looks like at each stage of compiling. None of it needs a GPU, and only compiled forms a toolchain."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from dslc.backends import BACKENDS
from dslc.check import Definition
from dslc.derive.sharding import sharding_rules
from dslc.errors import ArgumentError
from dslc.lower.pipeline import Pipeline
from dslc.plan import explain
from dslc.plan.cost.cards import DEFAULT_ARCH, card_for
from dslc.plan.schedule_text import show_schedule
from dslc.program.text import show_program
from dslc.runtime.binaries import binaries_for
from dslc.runtime.binding import Binding
from dslc.runtime.derivatives import Kernels, gradient_source, passes_of_each, standing_alone
from dslc.runtime.modules import kernel_source, module_source
from dslc.runtime.samples import sample_call
from dslc.runtime.variants import Choice, Variants, backend_named
from dslc.tile.ir import Kernel
from dslc.tile.text import show_kernel

_WHOLE_FORMS = ("source", "kernel", "grad", "plan", "schedule")
_OWN_FORMS = ("source", "kernel", "grad", "ir", "plan", "schedule")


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
    if form == "kernel":
        return kernel_source([(variants, defines, choice)], arch)
    if form == "grad":
        return gradient_source([(variants, defines)], None)
    sample = sample_call(variants, defines)
    arguments = sample.argument_class(card.access_bytes)
    plan = variants.plan(sample.program, arguments, card, choice)
    if form == "plan":
        return _joined([explain(plan, sample.binding.values), _sharding_text(variants, sample.binding)])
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


def plan_summary(definition: Definition) -> str:
    """The launches and the predicted time of a kernel, with its defaults."""
    lines = str(emit(Variants(definition), "plan", Choice(default_backend("plan")), DEFAULT_ARCH, {})).splitlines()
    return "\n".join([lines[0], *(line for line in lines if line.startswith("predicted time"))])


def training_plans(kernels: Kernels, wrt: Collection[str] | None, choice: Choice, arch: str) -> str:
    """The plans of both passes. DTensors are split by the kernel's own rules, and each shard is then differentiated."""
    card, parts = card_for(arch), []
    for _, passes, variants, binding in passes_of_each(kernels, wrt):
        for program in (passes.forward, passes.backward):
            derived, defines = standing_alone(program, variants, binding)
            sample = sample_call(derived, defines)
            plan = derived.plan(sample.program, sample.argument_class(card.access_bytes), card, choice)
            parts.append(explain(plan, sample.binding.values))
        parts.append(_sharding_text(variants, binding))
    return _joined(parts)


def _sharding_text(variants: Variants, binding: Binding) -> str:
    program = variants.definition.steered_program(variants.settings(binding), binding.absent)
    rules = [f"  {rule.describe(program)}" for rule in sharding_rules(program)]
    return "\n".join(["DTensors may be split along", *rules]) if rules else "DTensors must be replicated"


def _pick(pipeline: Pipeline, number: int | None) -> list[Kernel]:
    kernels = [launch.kernel for launch in pipeline.launches]
    if number is not None and not 1 <= number <= len(kernels):
        raise ArgumentError(f"launch: expected a number from 1 to {len(kernels)}, got {number}")
    return kernels if number is None else [kernels[number - 1]]


def _joined(parts: Sequence[str]) -> str:
    return "\n\n".join(part.rstrip("\n") for part in parts) + "\n"
