"""Planning: from a Program and a class of arguments to launches."""

from dslc.plan.explain import explain, least_bytes
from dslc.plan.ir import Plan
from dslc.plan.passes import plan

__all__ = ["Plan", "explain", "least_bytes", "plan"]
