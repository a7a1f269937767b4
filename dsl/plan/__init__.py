"""Planning: from a Program and a class of arguments to launches."""

from dslc.plan.explain import explain, fewest_bytes, predicted_microseconds
from dslc.plan.ir import Plan
from dslc.plan.planner import candidates, is_at_memory_bound, plan, seconds_to_compile

__all__ = [
    "Plan",
    "candidates",
    "explain",
    "fewest_bytes",
    "is_at_memory_bound",
    "plan",
    "predicted_microseconds",
    "seconds_to_compile",
]
