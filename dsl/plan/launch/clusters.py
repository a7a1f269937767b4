"""When several blocks may work as one, and so keep a row in registers that is too long for any of them.

The card starts a cluster's blocks together, so they can wait for each other whatever else runs.
"""

from collections.abc import Sequence

from dslc.plan.cost.cards import MOST_THREADS, WARP
from dslc.plan.launch.survey import Survey
from dslc.plan.schedule import Shape

_MOST_CLUSTER_THREADS = 8 * MOST_THREADS


def why_no_cluster(survey: Survey, shapes: Sequence[Shape], strides: Sequence[int], cluster: int) -> str | None:
    most = survey.context.target.cluster
    if cluster > most or cluster.bit_count() != 1:
        return f"a cluster must be a power of two, and has at most {most} on this backend and card"
    ends = [shape.threads * stride for shape, stride in zip(shapes, strides, strict=True)]
    threads = max(ends, default=1)
    if not WARP * cluster <= threads <= _MOST_CLUSTER_THREADS:
        return f"a cluster of {cluster} takes tiles of {WARP * cluster} to {_MOST_CLUSTER_THREADS} threads"
    for index, stride, end in zip(survey.indices, strides, ends, strict=True):
        if end > threads // cluster:
            if index not in survey.clustered:
                return f"the blocks of a cluster cannot divide {survey.labels[index]}: they only share plain reductions"
            if end < threads or stride * cluster > (cluster if index in survey.paired else min(threads, MOST_THREADS)):
                return f"the threads of {survey.labels[index]} lie too far apart to span a cluster of {cluster}"
    return None
