"""Statistics that depend on each other take one pass, and give what two passes give."""

import math

import pytest
import torch
from plan.planning import planned, random, run, whole_numbers

from dslc.plan.schedule import Schedule

LONG = {"M": 512, "N": 1 << 18}
VARIANCE = """kernel f(x: f32[M, N]) -> (v: f32[M]) {
    mu[m] = mean(x[m, n] for n FILTER)
    v[m] = sum((x[m, n] - mu[m]) ** 2 for n FILTER)
}"""
BELOW_TOP = """kernel f(x: f32[M, N], heat: f32[M]) -> (v: f32[M]) {
    top[m] = max(x[m, n] for n)
    lse[m] = logsumexp(x[m, n] for n)
    v[m] = sum(TERM for n)
}"""
TERMS = {
    "exp2(x[m, n] - top[m])": lambda x, gap, heat: gap.exp2(),
    "exp((x[m, n] - top[m]) / heat[m])": lambda x, gap, heat: (gap / heat).exp(),
    "exp(x[m, n] - lse[m]) * x[m, n]": lambda x, gap, heat: (x - x.logsumexp(1, True)).exp() * x,
    "-exp(x[m, n] - lse[m]) * (x[m, n] - lse[m])": lambda x, gap, heat: (
        -(logp := (x - x.logsumexp(1, True)).float().double()).exp() * logp
    ),
}


def in_one_pass(source, backend, *arguments):
    return run(source, backend, *arguments, schedule=Schedule(choices=(("one pass for v_value", True),))).cpu()


def test_long_rows_take_one_pass_and_short_ones_two():
    sources = [VARIANCE.replace("FILTER", ""), BELOW_TOP.replace("TERM", [*TERMS][-1])]
    for source in sources:
        plan = planned(source, LONG)
        read = sum(stage.forecast.counting(LONG).counts.read for stage in plan.stages)
        assert read < 1.1 * 4 * math.prod(LONG.values())
    assert not dict(planned(sources[0], {"M": 1 << 16, "N": 1024}).schedule.choices)["one pass for v_value"]


@pytest.mark.parametrize("keep", ["", "if x[m, n] != 7"])
def test_a_variance_is_accurate_far_from_zero_and_keeps_its_special_cases(backend, device, keep):
    x = random(7, 1024, device="cpu")
    x[0] += 1e4
    x[1, 0] = 1e6
    x[2], x[3], x[4, 9], x[5, 9] = 7, whole_numbers(1024, device="cpu").sign() * 2**20, math.inf, math.nan
    x[6, ::2] = 7
    rows = [row[row != 7] if keep else row for row in x.double()]
    expected = torch.stack([((row - row.mean()) ** 2).sum() for row in rows]).float()
    result = in_one_pass(VARIANCE.replace("FILTER", keep), backend, x.to(device))
    torch.testing.assert_close(result, expected, rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize("term", TERMS)
def test_sums_of_exponentials_keep_their_special_cases(backend, device, term):
    x, heat = random(10, 700, device="cpu") * 3, torch.tensor([0.7, 2, 1, 1, 1, 1, 0, -9, math.inf, math.inf])
    x[0] = x[0].sort().values
    x[1, :300], x[2, :300], x[3], x[4, 5], x[5, 5] = -3e38, -math.inf, -math.inf, math.inf, math.nan
    x[9, :2] = torch.tensor([3e38, -3e38])
    gap = (x - x.amax(1, True)).double()
    expected = TERMS[term](x.double(), gap, heat[:, None].double()).sum(1).float()
    result = in_one_pass(BELOW_TOP.replace("TERM", term), backend, x.to(device), heat.to(device))
    torch.testing.assert_close(result, expected, rtol=1e-5, atol=0, equal_nan=True)


def test_other_points_or_other_values_are_not_merged():
    for first in ("max(x[m, n] for n if n > 0)", "max(x[m, n] for n in 1..N)", "max(2 * x[m, n] for n)"):
        source = BELOW_TOP.replace("max(x[m, n] for n)", first).replace("TERM", "exp(x[m, n] - top[m])")
        assert "one pass for v_value" not in dict(planned(source, LONG).schedule.choices)
