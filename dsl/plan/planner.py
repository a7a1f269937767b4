"""The planner's entry points."""

from dslc.plan.analysis.accesses import least_bytes
from dslc.plan.classes import ArgumentClass
from dslc.plan.context import Context
from dslc.plan.ir import Plan
from dslc.plan.schedule import Schedule
from dslc.plan.search.judge import Judge
from dslc.plan.search.plans import search
from dslc.plan.target import Target
from dslc.program.depth import deep_recursion, without_collections
from dslc.program.ir import Program
from dslc.program.runaway import without_runaways

_HOPELESS = 1.6  # times the best plan's predicted time


def _context(program: Program, arguments: ArgumentClass, target: Target) -> Context:
    return Context(without_runaways(program), arguments, target)


@deep_recursion()
@without_collections()
def plan(program: Program, arguments: ArgumentClass, target: Target, *, doubt: float = 0, seed: int = 0) -> Plan:
    """The plan that the cost model likes best, of those that `target.schedule` allows. For `doubt`, see Judge."""
    return search(_context(program, arguments, target), Judge(target, doubt, seed))[0].plan()


@deep_recursion()
def is_at_memory_bound(microseconds: float, program: Program, arguments: ArgumentClass, target: Target) -> bool:
    """Whether no plan for this target could be much faster than that."""
    judge, estimate = Judge(target), Context(program, arguments, target).estimate
    return judge.is_near(microseconds, judge.least(*least_bytes(program.statements, estimate, temporaries=False)))


@deep_recursion()
def seconds_to_compile(planned: Plan) -> float:
    """Roughly, with one launch after the other."""
    return sum(stage.forecast.for_class().compiling for stage in planned.stages)


@deep_recursion()
def candidates(program: Program, arguments: ArgumentClass, target: Target, count: int) -> list[tuple[float, Schedule]]:
    """Up to `count` schedules with their predicted times: the best first, then other strategies, then other tiles."""
    attempts = search(_context(program, arguments, target), Judge(target), _HOPELESS)
    best = attempts[0]
    strategies: dict[object, tuple[float, Schedule]] = {}
    for attempt in (attempt for attempt in attempts if attempt.score <= best.score * _HOPELESS):
        strategies.setdefault(round(attempt.score, 3), (attempt.score, attempt.schedule()))
    found = list(strategies.values())[: (count + 1) // 2]
    return [*found, *best.variations(count - len(found) + 1)][:count]
