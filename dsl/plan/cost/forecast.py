"""What the cost model expects of a planned launch, for one call's own sizes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dslc.dtypes import Number
from dslc.plan.cost.counts import Counting, Counts, count
from dslc.plan.cost.profile import Profile
from dslc.plan.cost.strides import Estimate
from dslc.plan.cost.timing import microseconds
from dslc.plan.estimates import Estimates
from dslc.plan.ir import Bins
from dslc.plan.launch.layout import Layout
from dslc.plan.launch.survey import Survey
from dslc.program.build import evaluate, on_host
from dslc.program.expr import Expr, Tensor, Var, walk
from dslc.program.ir import Program


@dataclass(frozen=True)
class Forecast:
    survey: Survey
    layout: Layout
    tables: Mapping[Tensor, Bins]

    def counting(self, values: Mapping[str, Number]) -> Counting:
        context = self.survey.context
        estimate = estimate_for(context.program, values, context.estimate.supposed)
        return Counting(Profile(self.survey, estimate), self.layout, self.tables)

    def for_class(self) -> Counts:
        return count(Profile(self.survey), self.layout, self.tables)

    def slowdown(self, per_access: float = 0, share: float = 0, per_thread: float = 0) -> float:
        """How many times as long the launch would take with more instructions in each thread."""
        context = self.survey.context
        card, constants = context.target.card, context.target.constants
        counts = self.for_class()
        longer = replace(counts, arithmetic=counts.arithmetic * (1 + share) + per_access * counts.accesses + per_thread)
        return microseconds(longer, card, constants) / microseconds(counts, card, constants)


def estimate_for(
    program: Program, values: Mapping[str, Number], supposed: Mapping[Tensor, Expr] | None = None
) -> Estimate:
    """`values` has every size, and any of the scalars."""
    guess = Estimates(program, lambda size: int(values[size.name]))
    guess.supposed.update(supposed or {})

    def estimate(value: Expr) -> int:
        known = on_host(value) and all(node.name in values for node in walk(value) if isinstance(node, Var))
        return max(int(evaluate(value, values)), 1) if known else guess(value)

    return estimate
