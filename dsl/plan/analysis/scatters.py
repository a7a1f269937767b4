"""The runs of scatters into one tensor whose terms may arrive in any order, as if one statement had them all."""

from dslc.plan.analysis.footprint import is_injective
from dslc.program.accumulation import adds_floats, with_points_reduced
from dslc.program.expr import Tensor
from dslc.program.ir import Program, Statement, reads_in
from dslc.program.prove import Facts


def scatter_runs(program: Program) -> dict[tuple[Tensor, int], int]:
    """For each version that a run of several scatters gives, the version that the run starts from.

    They accumulate in the same way, and nothing reads or stores the tensor between them. The float additions that a
    user writes as separate statements keep their order.
    """
    facts = Facts(requirement.condition for requirement in program.requirements)
    stores = {(store.tensor, store.version): store for store in program.statements if store.accumulate}
    pairs = [(stores[before], store) for store in stores.values() if (before := _before(store)) in stores]
    seen = {(read.tensor, read.version) for read in reads_in(*program.statements)} if pairs else set()
    runs: dict[tuple[Tensor, int], int] = {}
    for first, second in pairs:
        is_open = all(_has_open_order(store, program, facts) for store in (first, second))
        is_one_sum = second.goes_on or not adds_floats(second)
        if is_open and is_one_sum and first.accumulate == second.accumulate and _before(second) not in seen:
            runs[second.tensor, second.version] = runs.setdefault(_before(second), first.version - 1)
    return runs


def _before(store: Statement) -> tuple[Tensor, int]:
    return store.tensor, store.version - 1


def _has_open_order(store: Statement, program: Program, facts: Facts) -> bool:
    """Integers have one result in any order. A narrow float rounds after each statement."""
    if not adds_floats(store):
        return True
    may_collide = not is_injective(with_points_reduced(store) or store, facts)
    return may_collide and program.order == "any" and store.value.dtype == store.tensor.dtype
