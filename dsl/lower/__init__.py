"""Lowering: from a Plan to tile kernels and the host's part in launching them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dslc.lower.chain import lower_chain
from dslc.lower.companions import lower_companions
from dslc.lower.launch import lower_stage
from dslc.lower.pipeline import Launch, Pipeline
from dslc.plan.explain import temporaries
from dslc.plan.ir import Plan, Stage
from dslc.program.depth import deep_recursion
from dslc.tile.ir import Kernel
from dslc.tile.verify import verify

__all__ = ["Pipeline", "lower"]

_OF_SEVERAL_STAGES = "It is written for one thread, since its blocks do different work."


@deep_recursion()
def lower(plan: Plan, prefix: str = "", against_shapes: Callable[[Stage, Kernel], str] | None = None) -> Pipeline:
    """With `against_shapes`, a launch gets `Kernel.views` unless that gives a reason, which then joins its summary."""
    faults: dict[str, int] = {}
    name = "_".join(filter(None, [plan.context.program.name, prefix]))
    launches, scratch, names = [], temporaries(plan), plan.context.fork({})
    for number, stages in enumerate(plan.launches, 1):
        own_name = f"{name}_kernel{number if len(plan.launches) > 1 else ''}"
        if len(stages) == 1:
            launches.append(lower_stage(stages[0], plan, own_name, faults))
            if against_shapes:
                shaped = partial(lower_stage, stages[0], plan, own_name, faults, shaped=True)
                launches[-1] = _with_shapes(launches[-1], shaped, partial(against_shapes, stages[0]))
        elif not stages[0].group.link:
            launches.append(lower_companions(stages, plan, own_name, faults))
        else:
            zeroed, *both = lower_chain(stages, plan, own_name, faults, names)
            scratch += zeroed
            launches += both
        if against_shapes and len(stages) > 1:
            launches[-1] = _with_reason(launches[-1], _OF_SEVERAL_STAGES)
    for launch in launches:
        verify(launch.kernel)
    return Pipeline(tuple(scratch), tuple(launches), tuple(faults), tuple(plan.context.assumptions))


def _with_shapes(flat: Launch, shaped: Callable[[], Launch], against_shapes: Callable[[Kernel], str]) -> Launch:
    reason = against_shapes(flat.kernel)
    if not reason and not (reason := against_shapes((launch := shaped()).kernel)):
        return launch
    return _with_reason(flat, reason)


def _with_reason(launch: Launch, reason: str) -> Launch:
    return replace(launch, kernel=replace(launch.kernel, summary=f"{launch.kernel.summary} {reason}"))
