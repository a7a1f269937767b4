"""Shows that the suite can fail: each test breaks the compiler in one way, and expects a report of it."""

import re
from dataclasses import dataclass, replace

import pytest

from dslc.backends import BACKENDS
from dslc.backends.tilelang import backend as tilelang_backend
from dslc.check import read
from dslc.conform.cases import choose_case
from dslc.conform.suite import BUDGETS
from dslc.conform.trial import Subject, try_case
from dslc.dtypes import F32
from dslc.lower import arithmetic, combining, memory
from dslc.plan import passes
from dslc.plan.rewrite import expand
from dslc.plan.schedule import LaunchSchedule, Schedule, Shape
from dslc.program.build import const
from dslc.program.expr import TRUE
from dslc.runtime import emulation, variants
from dslc.tile import ir

ROWS = "(x: f32[M, N]) -> (y: f32[M]) {{ y[m] = {}(x[m, n] for n) }}"
MAP = "(x: {0}[N], w: {0}[N]) -> (y: {1}[N]) {{ y[i] = {2} }}"


def wrapped(owner, name, wrapper):
    """Puts `wrapper` in the place of a function, which it gets as its first argument."""

    def plant(monkeypatch):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **options: wrapper(original, *args, **options))

    return plant


def misprinted(right, wrong):
    def source(original, kernel):
        printed = original(kernel)
        helpers = tuple(helper.replace(right, wrong) for helper in printed.helpers)
        return replace(printed, helpers=helpers, definition=printed.definition.replace(right, wrong))

    return wrapped(BACKENDS["triton"], "source", source)


def misprinted_in_cuda(right, wrong):
    """After TileLang has run, since a process keeps the macros that it has once defined."""

    def to_cuda(original, *args, **options):
        cuda = original(*args, **options)
        return replace(cuda, text=cuda.text.replace(right, wrong))

    return wrapped(tilelang_backend, "to_cuda", to_cuda)


def with_whole_rows(tile):
    launch = LaunchSchedule(("y_value", "y"), tiles=(("n", tile),))
    return Schedule(None, (("chunks of dimension 1 of x", "no"),), (launch,))


def pinning(schedule):
    def plan(original, program, arguments, target):
        return original(program, arguments, replace(target, schedule=schedule))

    return wrapped(variants, "plan", plan)


def truncating(divide, a, b, *bounds):
    return divide(a, b, (0, 1), (0, 1))


def unrounded(convert, value, dtype):
    narrowed = getattr(value, "name", "") == "cast" and value.args[0].dtype == dtype == F32
    return value.args[0] if narrowed else convert(value, dtype)


def zero_identity(simple, how, dtype):
    return replace(simple(how, dtype), identity=(const(0, dtype),))


@dataclass(frozen=True)
class Fault:
    plant: object
    kernel: str
    case: int
    symptom: str = r"y\[.*\] is .*, expected"
    backend: str = "triton"
    schedule: Schedule | None = None  # under which the fault shows


FAULTS = {
    "a dropped mask": Fault(
        wrapped(memory, "Store", lambda store, access, value: store(replace(access, mask=TRUE), value)),
        "(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] }",
        2,
        r"accessed element \d+ of y|changed memory outside y",
    ),
    "a dropped boundary test": Fault(
        wrapped(memory, "inside", lambda *_: TRUE),
        "(x: f32[N]) -> (y: f32[N]) { y[i] = x.fill(0)[i + 1] }",
        1,
        "accessed element",
    ),
    "a truncating //": Fault(
        wrapped(arithmetic, "_integer_division", truncating), MAP.format("i32", "i32", "x[i] // w[i]"), 1
    ),
    "a shift that ignores its count's range": Fault(
        wrapped(arithmetic, "_shift", lambda shift, name, value, count, _: shift(name, value, count, (0, 1))),
        MAP.format("i32", "i32", "x[i] << w[i]"),
        1,
    ),
    "a skipped rounding": Fault(
        wrapped(arithmetic, "convert", unrounded), MAP.format("f32", "f32", "bf16(x[i]) + w[i]"), 1
    ),
    "a cast to an integer that does not saturate": Fault(
        wrapped(arithmetic, "saturated", lambda _, value, dtype: arithmetic.convert(value, dtype.widened)),
        MAP.format("f32", "u8", "u8(x[i])"),
        1,
    ),
    "a cast to f8e5m2 that saturates": Fault(
        lambda monkeypatch: monkeypatch.setattr(arithmetic, "_E5M2_OVERFLOW", 1e38),
        MAP.format("f32", "f8e5m2", "x[i]"),
        1,
    ),
    "a division by a rounded reciprocal": Fault(
        wrapped(arithmetic, "has_exact_reciprocal", lambda *_: True), MAP.format("f32", "f32", "x[i] / 0.7"), 1
    ),
    "a wrong identity": Fault(wrapped(expand, "simple", zero_identity), ROWS.format("min"), 1),
    "padding that is not reset": Fault(
        wrapped(combining, "masked", lambda _, keep, values, combiner: tuple(values)),
        "(x: f32[M, N]) -> (y: f32[M]) { y[m] = sum(exp(x[m, n]) for n) }",
        1,
        schedule=with_whole_rows(Shape(8, 256)),
    ),
    "a scan that loses its carry": Fault(
        wrapped(combining, "Carried", lambda carried, value, initial, *_: carried(value, initial, initial)),
        "(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = cumsum(x[m, n], along=n) }",
        1,
        schedule=with_whole_rows(Shape(1, 32)),
    ),
    "an addition that is not atomic": Fault(
        wrapped(memory, "Atomic", lambda _, access, value, how: ir.Store(access, value)),
        "(x: f32[N], at: i64[N], inout y: f32[M]) { y[at[i]] += x[i] }",
        1,
        schedule=Schedule(choices=(("gather y", False),)),
    ),
    "a dropped bounds check": Fault(
        wrapped(memory, "check", lambda *_: None),
        "(x: f32[N], at: i64[N]) -> (y: f32[N]) { y[-1 - abs(at[i])] = x[i] }",
        1,
        "raised no IndexError",
    ),
    "a read that is not checked": Fault(
        wrapped(memory, "check", lambda *_: None),
        "(x: f32[N], at: i64[M], w: f32[M]) -> (y: bf16[M]) { y[i] = x[at[i]] * w[i] }",
        1,
        "raised no IndexError",
    ),
    "an output that is not filled": Fault(
        lambda monkeypatch: monkeypatch.setattr(
            passes, "FUSED", [p for p in passes.FUSED if p is not passes.add_fills]
        ),
        "(x: f32[N]) -> (y: f32[N]) { y[i in 1..N] = x[i] }",
        1,
    ),
    "a max that drops NaN": Fault(misprinted("PropagateNan.ALL", "PropagateNan.NONE"), ROWS.format("max"), 1),
    "a scan in the wrong direction": Fault(
        misprinted("reverse=True", "reverse=False"),
        "(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = cumsum(x[m, n], along=n, reverse=true) }",
        1,
    ),
    "a wrong function": Fault(
        misprinted("libdevice.expm1(", "libdevice.exp("), MAP.format("f32", "f32", "expm1(x[i])"), 1
    ),
    "a missing barrier": Fault(
        misprinted_in_cuda("__syncthreads();", ""),
        ROWS.format("sum"),
        6,
        backend="tilelang",
        schedule=with_whole_rows(Shape(4, 256)),
    ),
    "a shuffle from the wrong lane": Fault(
        misprinted_in_cuda("shfl_xor", "shfl_up"),
        ROWS.format("sum"),
        0,
        backend="tilelang",
        schedule=with_whole_rows(Shape(1, 32)),
    ),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    def verdicts():
        # In emulation even beside a GPU, where a stray store or a race could do anything.
        monkeypatch.setattr(emulation, "_emulators", {})
        definition = read(f"kernel k{fault.kernel}", "k.k").kernels["k"]
        case = choose_case(definition, fault.case, 0, {}, BUDGETS["cpu"])
        return try_case(definition, case, [Subject(fault.backend)], "cpu")[Subject(fault.backend)]

    if fault.schedule:
        pinning(fault.schedule)(monkeypatch)
    assert verdicts().status == "pass"
    fault.plant(monkeypatch)
    verdict = verdicts()
    assert verdict.status == "fail"
    assert re.search(fault.symptom, verdict.message), verdict.message
