"""Several scatters into one tensor, whose atomics may share a launch."""

import pytest
import torch
from plan.planning import planned, program_of, run, whole_numbers

from dslc.conform.oracle import expect
from dslc.plan.schedule import LaunchSchedule, Schedule

SIZES = {"N": 1 << 20, "K": 1 << 20}
HEAD = "kernel f(x: E[N], at: i32[N], inout y: E[K]) -> (z: E[K])"
FIRST, SECOND = "y[at[n]] += x[n]", "y[at[n] + 1] += 2 * x[n]"


def kernel(*statements, dtype="f32"):
    return f"{HEAD.replace('E', dtype)} {{ {'; '.join(statements)} }}"


def launches_mix(plan):
    """Whether one block's atomics on `y` can meet another block's from another statement."""
    stores = ([store for store in stage.group.statements if store.tensor.name == "y"] for stage in plan.stages)
    pairs = zip(plan.stages, stores, strict=True)
    return any(stage.group.grid and len({store.version for store in own}) > 1 for stage, own in pairs)


def test_scatters_share_a_launch_and_their_reads(backend, device):
    source = kernel(FIRST, SECOND, "y[at[n]] += x[n] * x[n]", "z[k] = y[k]")
    plan = planned(source, SIZES, backend)
    assert [stage.group.members for stage in plan.stages] == [("y", "y.2", "y.3"), ("z",)]
    x, y, at = whole_numbers(300, device=device), whole_numbers(90, device=device), torch.arange(300).to(device) % 89
    expected = y.index_add(0, at, x + x * x).index_add(0, at + 1, 2 * x)
    assert torch.equal(run(source, backend, x, at.int(), y, schedule=plan.schedule), expected)


@pytest.mark.parametrize(
    ("statements", "dtype", "mix"),
    [
        (["y[at[n]] max= x[n]", "y[at[n] + 1] max= x[n]"], "i32", True),
        (["y[at[n]] max= x[n]", SECOND], "i32", False),
        ([FIRST, "y[at[n] + 1] = x[n]"], "f32", False),
        ([FIRST, "y[at[n] + 1] += y[at[n]]"], "f32", False),
        ([FIRST, "z[k] = y[k]", SECOND], "f32", False),
        ([FIRST, SECOND], "bf16", False),
    ],
    ids=["maxima", "two operations", "a plain store", "its own read", "a read between", "rounding between"],
)
def test_only_atomics_that_commute_are_mixed(statements, dtype, mix):
    assert launches_mix(planned(kernel(*statements, "z[k] += 1", dtype=dtype), SIZES)) == mix


def test_a_crowded_sum_stays_apart_from_the_next_statement():
    """Its many small terms would be lost beside the other's large one."""
    source = "kernel f(x: f32[N], at: i32[N], few: i32[J]) -> (y: f32[K]) { y[at[n]] += x[n]; y[few[j]] += 1e9 }"
    in_place = Schedule(choices=(("copies of y", "none"), ("copies of y.2", "none")))
    assert not planned(source, {"N": 1 << 24, "K": 1 << 16, "J": 1 << 16}, schedule=in_place).context.interleaved


def test_two_counts_share_a_table(backend, device):
    source = "kernel f(a: u8[N], b: u8[N]) -> (y: i32[256]) { y[a[n]] += 1; y[b[n]] += 1 }"
    schedule = Schedule(
        choices=(("interleave the atomics from y on", True), ("copies of y", "none"), ("copies of y.2", "none")),
        launches=(LaunchSchedule(("y", "y.2"), tables=True),),
    )
    a, b = (torch.arange(700) % 251).byte().to(device), (torch.arange(700) // 3).byte().to(device)
    assert torch.equal(run(source, backend, a, b, schedule=schedule), torch.cat([a, b]).bincount(minlength=256).int())


def test_a_schedule_without_the_choice_keeps_its_grid():
    source = "kernel f(x: f32[M, N], at: i32[N], inout y: f32[M, N]) { y[m, at[n]] += x[m, n]; y[m, at[n] + 1] += 1 }"
    schedule = Schedule(launches=(LaunchSchedule(("y", "y.2"), grid=("m",)),))
    assert len(planned(source, {"M": 4096, "N": 4096}, schedule=schedule).stages) == 1


@pytest.mark.parametrize(("between", "is_exact"), [("z[k] = y[k]", True), ("z[k] = 0", False)])
def test_the_bounds_take_a_run_for_one_sum(between, is_exact):
    """In the order of the statements, the large terms cancel before the small one comes."""
    program = program_of(kernel(FIRST, between, "y[at[n]] += 0.5"))
    tensors = {"x": torch.tensor([2.0**30, -(2.0**30)]), "at": torch.zeros(2).int(), "y": torch.zeros(1)}
    bounds = expect(program, {**tensors, "z": torch.zeros(1)}, {"N": 2, "K": 1}).tensors["y"]
    assert bounds.lo <= 1 <= bounds.hi
    assert bool(bounds.lo == bounds.hi) == is_exact
