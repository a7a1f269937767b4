"""A compaction clears the rest of its result itself, where that is legal."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from plan.planning import definition_of, planned, program_of, whole_numbers

from dslc.plan.cost.strides import Paths
from dslc.plan.schedule import Schedule
from dslc.program.build import op
from dslc.program.expr import Scan
from dslc.program.ir import nodes_in
from dslc.runtime import Kernel

SITE = "dropped points clear y"
BEFORE = "cumsum(keep[m, n], along=n, exclusive=true)"


def compaction(place=BEFORE, test="keep[m, n]", length="N", after=""):
    return f"""kernel f(x: f32[M, N], keep: bool[M, N]) -> (y: f32[M, {length}]) {{
        forall m, n {{ place = {place}; if {test} {{ y[m, place] = x[m, n] }} }}
        {after}
    }}"""


@pytest.mark.parametrize("place", [BEFORE, "cumsum(where(keep[m, n], 1, 0), along=n) - 1"])
def test_dropped_points_write_the_zeros(backend, device, place):
    plan = planned(compaction(place), {"M": 4096, "N": 4096}, backend)
    assert "y.0" not in [member for stage in plan.stages for member in stage.group.members]
    x = whole_numbers(4, 75, device=device) + 0.5
    keep = torch.stack([x[0] > 0, x[1] > 6, x[2] == x[2], x[3] != x[3]])
    expected = torch.zeros_like(x)
    for row in range(4):
        expected[row, : keep[row].sum()] = x[row, keep[row]]
    out = torch.full_like(x, torch.nan)
    Kernel(definition_of(compaction(place)), backend=backend, schedule=Schedule(choices=((SITE, True),)))(
        x, keep, out=out
    )
    assert torch.equal(out, expected)


@pytest.mark.parametrize(
    "source",
    [
        compaction(test="keep[m, n] and x[m, n] > 0"),
        compaction(place="cumsum(keep[m, n], along=n)"),
        compaction(place="cumsum(keep[m, n], along=n, exclusive=true, reset=n == 7)"),
        compaction(place="cumsum(2 * keep[m, n], along=n, exclusive=true)"),
        compaction(length="N + 1"),
        compaction(length="N // 2"),
        compaction(after="y[m, 0] += 1"),
    ],
)
def test_a_scatter_that_may_leave_other_gaps_keeps_its_fill(source):
    assert SITE not in planned(source, {"M": 4, "N": 64}).context.choices.offered


def test_a_thread_that_counts_several_points_moves_its_stores_apart():
    [scan] = (node for node in nodes_in(*program_of(compaction()).statements) if isinstance(node, Scan))
    twice = replace(scan, values=(op("add", scan.values[0], scan.values[0]),))
    assert [dict(Paths(lambda _: 1)(each).motions)[scan.along].step for each in (scan, twice)] == [1, 2]


def test_a_count_takes_the_totals_of_the_scan(backend, device):
    source = """kernel f(keep: bool[N]) -> (place: i64[N], count: i64[]) {
        place[i] = cumsum(keep[i], along=i)
        count = sum(keep[i] for i)
    }"""
    schedule = Schedule(choices=(("chunks of dimension 0 of keep", 64), ("share the totals of chunks", True)))
    plan = planned(source, {"N": 1000}, backend, schedule=schedule)
    assert sum(name.endswith("_part") for stage in plan.stages for name in stage.group.members) == 1
    keep = whole_numbers(1000, device=device) > 0
    place, count = Kernel(definition_of(source), backend=backend, schedule=schedule)(keep)
    assert torch.equal(place, keep.cumsum(0))
    assert count == keep.sum()


def test_padding_and_rows_that_data_bound_are_written_together(backend, device):
    source = """kernel f[L = 16](x: f32[T, D], start: i32[B + 1]) -> (y: f32[B, L, D]) {
        forall b in 0..B, i in 0..min(start[b + 1] - start[b], L), d { y[b, i, d] = x[start[b] + i, d] }
    }"""
    [stage] = planned(source, {"T": 65536, "D": 1024, "B": 4096}, backend).stages
    assert stage.group.members == ("y",)
    x, edges = whole_numbers(40, 6, device=device), [0, 3, 3, 25, 20, 40]
    expected, out = torch.zeros(5, 16, 6, device=device), torch.full((5, 16, 6), torch.nan, device=device)
    for row, (first, last) in enumerate(pairwise(edges)):
        expected[row, : len(x[first:last][:16])] = x[first:last][:16]
    kernel = Kernel(
        definition_of(source), backend=backend, schedule=Schedule(choices=(("enclose the range of i", True),))
    )
    kernel(x, torch.tensor(edges, dtype=torch.int32, device=device), out=out)
    assert torch.equal(out, expected)
