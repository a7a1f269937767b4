"""Small launches that do not depend on each other share a kernel."""

import pytest
import torch
from plan.planning import planned, run, whole_numbers

import dslc
from dslc.plan.schedule import LaunchSchedule, Schedule

SOURCE = """kernel k(x: f32[M, N], ids: i64[K], w: f32[V]) -> (rows: f32[M], picked: f32[K], both: f32[K]) {
    rows[m] = sum(x[m, n] for n)
    picked[k] = w[ids[k]]
    both[k] = picked[K - 1 - k] + rows.fill(0)[k]
}"""
APART = Schedule(
    launches=(LaunchSchedule(("rows_value", "rows")), LaunchSchedule(("picked",)), LaunchSchedule(("both",)))
)


def launches(backend, sizes, **options):
    plan = planned(SOURCE, sizes, backend, **options)
    return [[stage.group.members[-1] for stage in stages] for stages in plan.launches]


def test_only_small_independent_launches_share_a_kernel(backend):
    small = {"M": 40, "N": 300, "K": 500, "V": 9}
    assert launches(backend, small, schedule=APART) == [["rows", "picked"], ["both"]]
    assert len(launches(backend, small | {"M": 16384, "N": 8192}, schedule=APART)) == 3
    assert len(launches(backend, small, fuse=False)) == 3


@pytest.mark.parametrize(("rows", "count"), [(40, 500), (0, 500), (40, 0)])
def test_each_part_has_its_own_blocks(backend, device, rows, count):
    x, w = whole_numbers(rows, 300, device=device), whole_numbers(9, device=device)
    ids = torch.arange(count, device=device) % 9
    sums = torch.cat([x.sum(1), x.new_zeros(count)])[:count]
    expected = x.sum(1), w[ids], w[ids].flip(0) + sums
    torch.testing.assert_close(tuple(run(SOURCE, backend, x, ids, w, schedule=APART)), expected, rtol=0, atol=0)


def test_a_later_part_reports_its_fault(backend, device):
    x, w = whole_numbers(40, 300, device=device), whole_numbers(9, device=device)
    with pytest.raises(IndexError, match="w"):
        run(SOURCE, backend, x, torch.arange(500, device=device), w, schedule=APART)
        dslc.synchronize()
