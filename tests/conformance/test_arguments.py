import pytest
import torch
from shipped import EXAMPLES

from dslc.check import read
from dslc.conform.arguments import make_arguments
from dslc.conform.cases import RECIPES, NoCase, choose_case
from dslc.conform.views import place
from dslc.dtypes import DTYPES, F16


def define(text):
    return next(iter(read(text, "k.k").kernels.values()))


def cases_of(text, **pinned):
    return [choose_case(define(text), number, 0, pinned, 1 << 16) for number in range(len(RECIPES))]


@pytest.mark.parametrize(
    "condition",
    ["N % 96 == 0", "N == 2 * M + 1", "N % M == 0 and M > 1", "8 <= N <= 40", "M % 3 == 1 and N >= M", "N == M"],
)
def test_sizes_meet_the_requires(condition):
    cases = cases_of(f"kernel k(x: f32[M, N]) -> (y: f32[M, N]) {{ require {condition}; y[m, n] = x[m, n] }}")
    assert all(eval(condition, dict(case.values)) for case in cases)
    assert len({tuple(case.values.values()) for case in cases}) >= 5


def test_cases_cover_the_edges_and_the_types():
    cases = cases_of("kernel k[E = bf16](x: E[M, N], b: E[N] = none) -> (y: E[M, N]) { y[m, n] = x[m, n] }")
    assert {case.constants["E"] for case in cases} == {dtype for dtype in DTYPES if dtype.is_float}
    assert {case.absent for case in cases} == {frozenset(), frozenset("b")}
    for name in "MN":
        sizes = [case.values[name] for case in cases]
        assert {0, 1} < set(sizes)
        assert max(sizes) > 4096


def test_pinned_values_are_kept():
    cases = cases_of(
        "kernel k[E = bf16](x: E[M, N], s: f32) -> (y: E[M, N]) { y[m, n] = x[m, n] * s }", E=F16, N=5, s=2
    )
    assert {(case.constants["E"], case.values["N"], case.values["s"]) for case in cases} == {(F16, 5, 2)}


def test_requires_that_nothing_meets_leave_no_case():
    with pytest.raises(NoCase, match="requires"):
        cases_of("kernel k(x: f32[N]) -> (y: f32[N]) { require N * N == 7; y[i] = x[i] }")


def test_indices_fill_what_they_subscript(device):
    definition = define((EXAMPLES["kv_write"]).read_text())
    program = definition.program({"E": F16, "PAGE": 16, "D": 8})
    slots = make_arguments(program, {"T": 48, "H": 1, "PAGES": 3}, device)["slot"]
    assert sorted(slots.tolist()) == list(range(48))


def test_offsets_ascend_within_what_they_delimit():
    text = "kernel k(x: f32[N], at: i32[B + 1]) -> (y: f32[B]) { y[b in 0..B] = sum(x[k] for k in at[b]..at[b + 1]) }"
    offsets = make_arguments(define(text).program({}), {"N": 5, "B": 200})["at"].tolist()
    assert offsets == sorted(offsets)
    assert set(offsets) == set(range(6))


def test_special_data_has_every_kind_of_number():
    program = define("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }").program({})
    x = torch.cat([make_arguments(program, {"N": 500}, seed=seed, data="special")["x"] for seed in range(5)])
    assert x.isnan().any()
    assert x.isposinf().any()
    assert x.isneginf().any()
    assert ((x != 0) & (x.abs() < torch.finfo().tiny)).any()


@pytest.mark.parametrize("view", ["contiguous", "padded", "misaligned", "transposed", "stepped"])
def test_a_view_holds_the_contents_and_notices_a_write_beside_them(view, device):
    contents = torch.arange(24.0).view(2, 3, 4)
    placed = place(contents, view, 0xFF, torch.device(device))
    assert torch.equal(placed.tensor.cpu(), contents)
    assert (placed.tensor.is_contiguous(), placed.tensor.data_ptr() % 32) == (
        view in ("contiguous", "misaligned"),
        4 * (view == "misaligned"),
    )
    placed.tensor.zero_()
    assert placed.stray_write(written=True) is None
    assert placed.stray_write(written=False) is not None
    placed.tensor.as_strided((), (), placed.tensor.storage_offset() - 1).zero_()
    assert placed.stray_write(written=True) == -4
