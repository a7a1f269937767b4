"""A launch that only clears a temporary is printed as `torch.zeros`."""

from dataclasses import replace

from dslc.lower.pipeline import Launch, Pipeline
from dslc.plan.ir import Plan, Stage
from dslc.program.build import const
from dslc.program.expr import TRUE, Tensor


def with_zeroed_temporaries(pipeline: Pipeline, plan: Plan) -> Pipeline:
    if len(pipeline.launches) != len(plan.launches):  # a chain has two
        return pipeline
    launches: list[Launch] = []
    zeroed: list[Tensor] = []
    for launch, stages in zip(pipeline.launches, plan.launches, strict=True):
        tensors = [_cleared(stage, plan) for stage in stages]
        is_first = not any(tensor in earlier.arguments for tensor in tensors for earlier in launches)
        if is_first and all(tensor in pipeline.temporaries for tensor in tensors):
            zeroed += filter(None, tensors)
        else:
            launches.append(launch)
    return replace(pipeline, launches=tuple(launches), zeroed=tuple(zeroed))


def _cleared(stage: Stage, plan: Plan) -> Tensor | None:
    match stage.group.statements:
        case [store] if store.value == const(0, store.tensor.dtype) and store.guard == TRUE and not store.accumulate:
            ranges = [(axis.start, axis.stop) for axis in store.axes]
            if store.subscripts == store.axes and ranges == [(const(0), size) for size in store.tensor.shape]:
                return plan.context.storage(store.tensor)
    return None
