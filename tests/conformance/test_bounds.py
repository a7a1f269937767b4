"""The bounds must hold every result that the language allows, and little else."""

import itertools
import math

import numpy as np
import pytest
import torch

from dslc.check import read
from dslc.conform.arithmetic import operate
from dslc.conform.bounds import Bounds, hull
from dslc.conform.oracle import Undecidable, expect
from dslc.dtypes import BOOL, DTYPES, F32, F64, I32, I64
from dslc.operations import IN_LANGUAGE, Typing
from dslc.reference.elementwise import apply, cast, torch_dtype

NAN, INF = math.nan, math.inf
MAGNITUDES = [0.0, 1e-44, 1e-20, 0.3, 0.5, 0.99, 1.0, 1.5, 1.6, 2.0, 3.0, 3.2, 7.0, 31.0, 90.0, 300.0, 2e9, 3e38, INF]
OPERAND_TYPES = {
    Typing.NUMERIC: [F32, F64, I32, I64],
    Typing.COMPARISON: [F32, I32],
    Typing.FLOAT: [F32, F64],
    Typing.PREDICATE: [F32],
    Typing.BITWISE: [BOOL, I32, I64],
    Typing.SHIFT: [I32, I64],
}


def values_within_bounds(dtype, seed, count=4000):
    """Values, and bounds on them that are often a point, and that span every kind of number."""
    random = np.random.default_rng(seed)
    pool = torch.tensor([-size for size in reversed(MAGNITUDES)] + MAGNITUDES, dtype=torch.float64)
    at = random.integers(len(pool), size=count)
    below, above = random.choice([0, 0, 1, 2, 5, 40], size=(2, count)) * random.integers(2, size=count)
    values, *ends = [pool[np.clip(place, 0, len(pool) - 1)] for place in (at, at - below, at + above)]
    values[torch.tensor(random.random(count) < 0.04)] = NAN
    ends = [torch.where(values.isnan() & torch.tensor(below == 0), NAN, end) for end in ends]
    return cast(values, dtype), hull(*[Bounds.of(cast(part, dtype), dtype) for part in (values, *ends)])


def assert_holds(name, dtype, types):
    values, bounds = zip(*[values_within_bounds(operand, seed) for seed, operand in enumerate(types)], strict=True)
    allowed = operate(name, dtype, *bounds).allows(apply(name, dtype, *values))
    first = int(allowed.long().argmin())
    assert allowed.all(), (
        types,
        [[part[first].item() for part in (*b, v)] for b, v in zip(bounds, values, strict=True)],
    )


@pytest.mark.parametrize("name", [name for name, row in IN_LANGUAGE.items() if row.typing in OPERAND_TYPES])
def test_an_operation_stays_within_its_bounds(name):
    row = IN_LANGUAGE[name]
    for dtype in OPERAND_TYPES[row.typing]:
        assert_holds(name, BOOL if row.typing in (Typing.COMPARISON, Typing.PREDICATE) else dtype, [dtype] * row.arity)


def test_conversions_and_choices_stay_within_their_bounds():
    for source, target in itertools.permutations(DTYPES, 2):
        assert_holds("cast", target, [source])
        if source.size == target.size and BOOL not in (source, target):
            assert_holds("bitcast", target, [source])
    for dtype in DTYPES:
        assert_holds("where", dtype, [BOOL, dtype, dtype])


def bounds_of(output, body, x, dtype="f32"):
    """Of `y`, in a kernel whose one input is `x[N]`."""
    program = read(f"kernel k(x: {dtype}[N]) -> (y: {output}) {{ {body} }}", "k.k").kernels["k"].program({})
    x = torch.as_tensor(x, dtype=torch_dtype(program.parameters[0].dtype))
    y = torch.empty([len(x)] * len(program.outputs[0].shape), dtype=torch_dtype(program.outputs[0].dtype))
    return expect(program, {"x": x, "y": y}, {"N": len(x)}).tensors["y"]


def allows(bounds, values):
    return bool(bounds.allows(torch.as_tensor(values, dtype=torch_dtype(bounds.dtype))).all())


HARD_TERMS = {
    "cancelling": [1e8, 1.0, -1e8, 1.0] * 30,
    "equal": [0.1] * 5000,
    "overflowing": [3e38, 3e38, -3e38, -3e38] * 8,
    "underflowing": [1e-30, 1e-30, 1e30, 1e7] + [1.0] * 30,
    "infinite": [INF, -3e38, -3e38] + [0.0] * 30,
    "zeros": [-0.0] * 30,
    "near one": list(np.random.default_rng(0).uniform(0.9, 1.1, 300)),
}


@pytest.mark.parametrize("terms", HARD_TERMS.values(), ids=HARD_TERMS)
@pytest.mark.parametrize(("how", "peer"), [("sum", np.add), ("prod", np.multiply), ("logsumexp", np.logaddexp)])
def test_any_order_is_allowed(how, peer, terms):
    terms = np.float32(terms)
    bounds = bounds_of("f32[]", f"y = {how}(x[i] for i)", terms)
    with np.errstate(all="ignore"):
        for order in (terms, terms[::-1], np.sort(terms), np.random.default_rng(0).permutation(terms)):
            assert allows(bounds, peer.accumulate(order)[-1])
            assert allows(bounds, peer.reduce(order))


def test_a_sum_of_small_integers_is_exact_at_any_length():
    bounds = bounds_of("f32[]", "y = sum(x[i] for i)", [3.0, -1.0] * 50_000)
    assert (bounds.lo, bounds.hi) == (100_000, 100_000)


def test_a_sums_tolerance_follows_its_terms_magnitudes():
    terms = np.random.default_rng(0).normal(size=1000).astype(np.float32)
    bounds = bounds_of("f32[]", "y = sum(x[i] for i)", terms)
    assert float(bounds.hi - bounds.lo) == pytest.approx(1000 * 2.0**-23 * np.abs(terms).sum(), rel=0.01)
    assert not allows(bounds, terms[1:].sum())
    assert not allows(bounds, NAN)


@pytest.mark.parametrize(("special", "wrong"), [(NAN, 0.0), (INF, NAN), (-INF, INF)])
def test_a_sum_must_keep_nan_and_infinity(special, wrong):
    bounds = bounds_of("f32[]", "y = sum(x[i] for i)", [special] + [0.3] * 40)
    assert allows(bounds, special)
    assert not allows(bounds, wrong)


def test_a_short_sum_has_one_order():
    bounds = bounds_of("f32[]", "y = sum(x.clamp[i] for i in 0..3)", [1e8, -1e8, 1.0])
    assert allows(bounds, 1.0)
    assert not allows(bounds, 0.0)


def test_a_recurrence_is_bounded_closely_however_long():
    x = np.random.default_rng(0).uniform(size=3000).astype(np.float32)
    serial = np.float32(list(itertools.accumulate(x, lambda state, value: value * state + value)))
    bounds = bounds_of("f32[N]", "y[i] = linrec(x[i], x[i], along=i)", x)
    assert allows(bounds, serial)
    assert ((bounds.hi - bounds.lo) / bounds.hi).max() < 1e-4


def test_a_narrowing_cast_may_take_a_step_only_near_a_tie():
    bounds = bounds_of("bf16[N]", "y[i] = exp(x[i])", [math.log(1 + 2.0**-8), 1.0])
    assert bounds.lo.tolist() == [1.0, 2.71875]
    assert bounds.hi.tolist() == [1 + 2.0**-7, 2.71875]


def test_a_discrete_result_is_undecided_only_near_its_step():
    assert bounds_of("bool[N]", "y[i] = exp(x[i]) >= 2", [0.5, math.log(2), 1.0]).undecided.tolist() == [0, 1, 0]
    bounds = bounds_of("i64[]", "y = argmax(exp(x[i]) for i)", [0.0, 2.0, 2.0, 1.0])
    assert (bounds.lo, bounds.hi) == (1, 2)


def test_only_min_and_max_free_the_sign_of_a_zero():
    assert bounds_of("f32[N]", "y[i] = 1 / max(x[i], 0)", [-0.0, 0.0, -1.0]).undecided.tolist() == [1, 0, 0]
    assert not allows(bounds_of("f32[N]", "y[i] = x[i] * 2", [-0.0]), [0.0])


def test_any_of_the_stores_that_collide_may_win():
    bounds = bounds_of("i64[N]", "forall i { y[x[i]] = i + 1 }", [0, 0, 2], "i64")
    assert (bounds.lo.tolist(), bounds.hi.tolist()) == ([1, 0, 3], [2, 0, 3])


def test_a_count_may_go_to_either_bin_at_an_inexact_edge():
    bounds = bounds_of("i32[N]", "y[i32(exp(x[i]))] += 1", [math.log(2), 0.1, -1.0])
    assert (bounds.lo.tolist(), bounds.hi.tolist()) == ([1, 1, 0], [1, 2, 1])


def test_an_undecided_range_is_not_judged():
    with pytest.raises(Undecidable):
        bounds_of("i64[N]", "y[i] = sum(k for k in 0..i64(exp(x[i])))", [math.log(2)])


def test_a_read_may_fault_though_nothing_stores_it():
    text = "kernel k(x: i64[N]) -> (y: i64[N]) { forall i { v = x[x[i]]; if x[i] > 0 { y[i] = v } } }"
    program = read(text, "k.k").kernels["k"].program({})
    expectation = expect(program, {"x": torch.tensor([-1]), "y": torch.tensor([0])}, {"N": 1})
    assert (len(expectation.faults), expectation.must_fault) == (1, False)
