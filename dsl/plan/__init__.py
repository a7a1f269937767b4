"""Planning: from a Program and a class of arguments to launches."""

from dslc.plan.explain import explain, least_bytes
from dslc.plan.ir import Plan
from dslc.plan.planner import candidates, plan

__all__ = ["Plan", "candidates", "explain", "least_bytes", "plan"]
