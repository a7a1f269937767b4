"""Several scatters into one tensor, whose atomics may share a launch."""

import pytest
import torch
from plan.planning import planned, program_of, run, whole_numbers

import dslc
from dslc.cli import main
from dslc.conform.oracle import expect
from dslc.plan.schedule import LaunchSchedule, Schedule

SIZES = {"N": 1 << 20, "K": 1 << 20}
HEAD = "kernel f(x: E[N], at: i32[N], inout y: E[K]) -> (z: E[K])"
FIRST, SECOND = "y[at[n]] += x[n]", "y[at[n] + 1] += 2 * x[n]"
SAMPLES = "kernel f(x: f32[K], at: i32[N]) -> (y: f32[N]) { y[n] = x[at[n]] + 2 * x[at[n] + 1] }"


def kernel(*statements, dtype="i32"):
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
    x, y = (whole_numbers(count, device=device).int() for count in (300, 90))
    at = torch.arange(300).to(device) % 89
    expected = y.index_add(0, at, x + x * x).index_add(0, at + 1, 2 * x)
    assert torch.equal(run(source, backend, x, at.int(), y, schedule=plan.schedule), expected)


@pytest.mark.parametrize(
    ("statements", "dtype", "mix"),
    [
        (["y[at[n]] max= x[n]", "y[at[n] + 1] max= x[n]"], "i32", True),
        (["y[at[n]] max= x[n]", SECOND], "i32", False),
        ([FIRST, "y[at[n] + 1] = x[n]"], "i32", False),
        ([FIRST, "y[at[n] + 1] += y[at[n]]"], "i32", False),
        ([FIRST, "z[k] = y[k]", SECOND], "i32", False),
        ([FIRST, SECOND], "f32", False),
    ],
    ids=["maxima", "two operations", "a plain store", "its own read", "a read between", "floats"],
)
def test_only_atomics_that_commute_are_mixed(statements, dtype, mix):
    assert launches_mix(planned(kernel(*statements, "z[k] += 1", dtype=dtype), SIZES)) == mix


def test_the_scatters_of_one_gradient_share_a_launch(backend, device, tmp_path, capsys):
    (tmp_path / "f.k").write_text(SAMPLES)
    main([str(tmp_path / "f.k"), "--grad", "--emit", "plan", "--backend", backend, "-DN=1048576", "-DK=1048576"])
    backward, kernel = capsys.readouterr().out.split("f_backward")[1], dslc.compile(SAMPLES, backend=backend)
    assert backward.count("writes d_x") == 2  # the zeros, and then both scatters
    x, at = whole_numbers(90, device=device).requires_grad_(), torch.arange(300, device=device) % 89
    seed = whole_numbers(300, device=device)
    (expected,) = torch.autograd.grad(x[at] + 2 * x[at + 1], x, seed)
    assert torch.equal(torch.autograd.grad(kernel(x, at.int()), x, seed)[0], expected)


def test_two_counts_share_a_table(backend, device):
    source = "kernel f(a: u8[N], b: u8[N]) -> (y: i32[256]) { y[a[n]] += 1; y[b[n]] += 1 }"
    schedule = Schedule(
        choices=(("interleave the atomics from y on", True), ("copies of y", "none"), ("copies of y.2", "none")),
        launches=(LaunchSchedule(("y", "y.2"), tables=True),),
    )
    a, b = (torch.arange(700) % 251).byte().to(device), (torch.arange(700) // 3).byte().to(device)
    assert torch.equal(run(source, backend, a, b, schedule=schedule), torch.cat([a, b]).bincount(minlength=256).int())


def test_a_schedule_without_the_choice_keeps_its_grid():
    source = "kernel f(x: i32[M, N], at: i32[N], inout y: i32[M, N]) { y[m, at[n]] += x[m, n]; y[m, at[n] + 1] += 1 }"
    schedule = Schedule(launches=(LaunchSchedule(("y", "y.2"), grid=("m",)),))
    assert len(planned(source, {"M": 4096, "N": 4096}, schedule=schedule).stages) == 1


def test_the_bounds_keep_the_order_of_a_users_statements():
    """The large terms cancel before the small one comes."""
    program = program_of(kernel(FIRST, "z[k] = 0", "y[at[n]] += 0.5", dtype="f32"))
    tensors = {"x": torch.tensor([2.0**30, -(2.0**30)]), "at": torch.zeros(2).int(), "y": torch.zeros(1)}
    bounds = expect(program, {**tensors, "z": torch.zeros(1)}, {"N": 2, "K": 1}).tensors["y"]
    assert bounds.lo == bounds.hi == 1
