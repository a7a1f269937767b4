"""Lowering: from a Plan to tile kernels and the host's part in launching them."""

from dslc.lower.chain import lower_chain
from dslc.lower.launch import lower_stage
from dslc.lower.pipeline import Pipeline
from dslc.plan.explain import temporaries
from dslc.plan.ir import Plan
from dslc.program.depth import deep_recursion
from dslc.tile.verify import verify

__all__ = ["Pipeline", "lower"]


@deep_recursion()
def lower(plan: Plan, prefix: str = "") -> Pipeline:
    faults: dict[str, int] = {}
    name = "_".join(filter(None, [plan.context.program.name, prefix]))
    launches, scratch, names = [], temporaries(plan), plan.context.fork({})
    for number, stages in enumerate(plan.launches, 1):
        own_name = f"{name}_kernel{number if len(plan.launches) > 1 else ''}"
        if len(stages) == 1:
            launches.append(lower_stage(stages[0], plan, own_name, faults))
        else:
            counters, *both = lower_chain(stages, plan, own_name, faults, names)
            scratch.append(counters)
            launches += both
    for launch in launches:
        verify(launch.kernel)
    return Pipeline(tuple(scratch), tuple(launches), tuple(faults), tuple(plan.context.assumptions))
