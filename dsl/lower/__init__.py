"""Lowering: from a Plan to tile kernels and the host's part in launching them."""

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
    launches = tuple(
        lower_stage(stage, plan, f"{name}_kernel{number if len(plan.stages) > 1 else ''}", faults)
        for number, stage in enumerate(plan.stages, 1)
    )
    for launch in launches:
        verify(launch.kernel)
    return Pipeline(tuple(temporaries(plan)), launches, tuple(faults), tuple(plan.context.assumptions))
