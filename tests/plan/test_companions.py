"""Small launches that do not depend on each other share a kernel."""

import pytest
import torch
from plan.planning import class_of, planned, program_of, run, whole_numbers

import dslc
from dslc.backends import BACKENDS
from dslc.dtypes import I64
from dslc.lower import lower
from dslc.plan import plan
from dslc.plan.classes import any_arguments
from dslc.plan.cost.cards import card_for
from dslc.plan.schedule import LaunchSchedule, Schedule, Shape
from dslc.plan.target import Target
from dslc.tile.ir import Scalar, Value

SOURCE = """kernel k(x: f32[M, N], ids: i64[K], w: f32[V]) -> (rows: f32[M], picked: f32[K], both: f32[K]) {
    rows[m] = sum(x[m, n] for n)
    picked[k] = w[ids[k]]
    both[k] = picked[K - 1 - k] + rows.fill(0)[k]
}"""
APART = Schedule(
    launches=(LaunchSchedule(("rows_value", "rows")), LaunchSchedule(("picked",)), LaunchSchedule(("both",)))
)


def launches(backend, sizes, **options):
    return [[stage.group.members[-1] for stage in each] for each in planned(SOURCE, sizes, backend, **options).launches]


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


def test_a_part_may_have_as_many_blocks_as_a_size_of_64_bits(backend):
    source = "kernel k(x: f32[M, N], w: f32[M]) -> (y: f32[M], z: f32[M]) { y[m] = sum(x[m, n] for n); z[m] = w[m] }"
    one_row = LaunchSchedule(("y_value", "y"), tiles=(("n", Shape(1, 128, 1)),))
    program, schedule = program_of(source), Schedule(launches=(one_row, LaunchSchedule(("z",))))
    wide = any_arguments(program, class_of(program, {"M": 40, "N": 300}))
    target = Target(card_for("sm_90"), BACKENDS[backend].features, schedule=schedule)
    [launch] = lower(plan(program, wide, target)).launches
    assert Scalar(Value(I64, "M")) in launch.kernel.parameters


def test_a_later_part_reports_its_fault(backend, device):
    x, w = whole_numbers(40, 300, device=device), whole_numbers(9, device=device)
    with pytest.raises(IndexError, match="w"):
        run(SOURCE, backend, x, torch.arange(500, device=device), w, schedule=APART)
        dslc.synchronize()
