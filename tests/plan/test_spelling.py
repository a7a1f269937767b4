"""How a program is spelled makes no difference to its launches, and a long one takes no longer a statement."""

import cProfile
import pstats
from random import Random

import pytest
import torch
from plan.planning import described, pinned, planned, random, run, whole_numbers
from plan.spellings import INPUTS, draw, evaluate, spell

from dslc.lower import lower
from dslc.plan.schedule import Schedule, Shape
from dslc.program.ir import reads_in

LARGE = {"M": 8192, "N": 2048}
SOFTMAX = "(x: f32[M, N]) -> (y: f32[M, N])"
GRADIENTS = ["dx[m, n] = 2 * dy[m, n]", "db[n] = sum(dy[m, n] for m)"]


def launches(source, backend="triton"):
    """What each launch writes and reads, and its tiles, without the names of temporaries and indices."""

    def names(places):
        return sorted(place.tensor.name * (place.tensor.role != "temporary") for place in places)

    return [
        (names(stage.group.statements), names(reads_in(*stage.group.statements)), list(stage.tiles.values()))
        for stage in planned(source, LARGE, backend).stages
    ]


@pytest.mark.parametrize("seed", [1, 2, 4, 14, 17, 23])
def test_spellings_of_a_generated_program_have_the_same_launches(seed):
    results = draw(generator := Random(seed))
    first, *others = dict.fromkeys(spell(results, generator) for _ in range(3))
    assert others and [launches(other) for other in others] == [launches(first)] * len(others)


@pytest.mark.parametrize("seed", [0, 7, 12])
def test_a_spelling_gives_what_pytorch_gives(backend, device, seed):
    results = draw(generator := Random(seed))
    shapes = {name: [{"m": 37, "n": 20}[axis] for axis in axes] for name, axes in INPUTS.items()}
    inputs = {name: random(*shape, device=device) - number for number, (name, shape) in enumerate(shapes.items())}
    found = run(spell(results, generator), backend, *inputs.values())
    for node, value in zip(results, [found] if len(results) == 1 else found, strict=True):
        torch.testing.assert_close(value, evaluate(node, inputs).squeeze(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        (
            SOFTMAX,
            "top[m] = max(x[m, n] for n); e[m, n] = exp(x[m, n] - top[m]); y[m, n] = e[m, n] / sum(e[m, k] for k)",
            "y[m, n] = exp(x[m, n] - max(x[m, j] for j)) / sum(exp(x[m, k] - max(x[m, j] for j)) for k)",
        ),
        (
            "(dy: f32[M, N]) -> (dx: f32[M, N], db: f32[N])",
            "; ".join(GRADIENTS),
            "forall m, n { db[n] += dy[m, n]; dx[m, n] = 2 * dy[m, n] }",
        ),
    ],
)
def test_two_spellings_have_the_same_launches(backend, header, first, second):
    assert launches(f"kernel f{header} {{ {first} }}", backend) == launches(f"kernel f{header} {{ {second} }}", backend)


@pytest.mark.parametrize("order", [1, -1])
def test_column_sums_come_with_the_stores_of_rows(backend, device, order):
    outputs = ", ".join(["dx: f32[M, N]", "db: f32[N]"][::order])
    source = f"kernel f(dy: f32[M, N]) -> ({outputs}) {{ {'; '.join(GRADIENTS[::order])} }}"
    assert sum("dy" in reads for _, reads, _ in launches(source, backend)) == 1
    sizes, tiles = {"M": 37, "N": 40}, (("n", Shape(1, 32, 1)), ("m", Shape(2, 2, 1)))
    schedule = pinned(source, sizes, backend, taking=["no"], tiles=tiles, loads_ahead=False)
    assert described(source, sizes, backend, schedule=schedule).count("load dy_ptr") == 1
    dy = whole_numbers(37, 40, device=device)
    found = run(source, backend, dy, schedule=schedule)
    assert torch.equal(found.dx, 2 * dy) and torch.equal(found.db, dy.sum(0))


def test_the_backward_pass_of_a_norm_reads_each_input_once(backend):
    source = """kernel f(dy: bf16[M, N], x: bf16[M, N], w: f32[N]) -> (dw: f32[N], dx: bf16[M, N], db: f32[N]) {
        inv[m] = rsqrt(mean(x[m, n] ** 2 for n))
        dw[n] = sum(dy[m, n] * x[m, n] * inv[m] for m)
        dot[m] = mean(dy[m, n] * w[n] * x[m, n] for n)
        dx[m, n] = inv[m] * (dy[m, n] * w[n] - x[m, n] * dot[m] * inv[m] ** 2)
        db[n] = sum(dy[m, n] for m)
    }"""
    text = described(source, {"M": 16384, "N": 4096}, backend)
    loads = 1 + ("dy_first" in text or "in the pass before" in text.split("launch 2")[0])
    assert text.count("load dy_ptr") == text.count("load x_ptr") == loads


def test_a_sum_does_not_ride_in_the_loop_whose_result_it_needs(backend, device):
    source = "kernel f(x: f32[4, N]) -> (y: f32[]) { y = sum(x[m, n] * sum(x[m, k] for k) for m, n) }"
    tiles = (("n", Shape(1, 32, 1)), ("m", Shape(4, 1, 1)))
    schedule = pinned(source, {"N": 100}, backend, taking=["no"], tiles=tiles)
    x = whole_numbers(4, 100, device=device)
    assert run(source, backend, x, schedule=schedule) == (x * x.sum(1, keepdim=True)).sum()


def test_equal_reductions_are_made_once_whichever_way_their_indices_run(backend, device):
    source = """kernel f(x: f32[N, N, K]) -> (y: f32[N, N], z: f32[N, N]) {
        y[i, j] = sum(x[i, j, k] for k) + 1
        z[i, j] = sum(x[j, i, k] for k) * 2
    }"""
    plan = planned(source, {"N": 512, "K": 512}, backend)
    assert sum(read.tensor.name == "x" for stage in plan.stages for read in reads_in(*stage.group.statements)) == 1
    x = whole_numbers(5, 5, 40, device=device)
    y, z = run(source, backend, x)
    assert torch.equal(y, x.sum(2) + 1) and torch.equal(z, x.sum(2).T * 2)


@pytest.mark.parametrize("recomputed", [False, True])
def test_a_costly_value_that_has_no_name_can_be_stored(backend, device, recomputed):
    value = "erf(sin(x[{0}]) * cos(x[{0}])) * tan(x[{0}] / 9) * exp(sin(x[{0}] * 3))".format
    source = f"""kernel f(x: f32[N]) -> (total: f32[], y: f32[N]) {{
        total = max({value("k")} for k)
        y[i] = {value("i")} - total
    }}"""
    schedule = Schedule(choices=(("recompute total_value_term", recomputed),))
    kept = lower(planned(source, {"N": 2**24}, backend, schedule=schedule)).temporaries
    assert any(tensor.name == "total_value_term" for tensor in kept) != recomputed
    x = random(300, device=device)
    values = (x.sin() * x.cos()).erf() * (x / 9).tan() * (x * 3).sin().exp()
    torch.testing.assert_close(run(source, backend, x, schedule=schedule).y, values - values.max())


@pytest.mark.parametrize(("inout", "value"), [(False, "x[i] * {c}.5"), (True, "y[i, {c}] * x[i]")])
def test_each_further_column_takes_the_same_work(inout, value):
    def calls_for_each(count):
        header = f"(x: f32[N], inout y: f32[N, {count}])" if inout else f"(x: f32[N]) -> (y: f32[N, {count}])"
        body = "\n".join(f"y[i, {c}] = {value.format(c=c)}" for c in range(count))
        profile = cProfile.Profile()
        made = profile.runcall(lambda: lower(planned(f"kernel f{header} {{ {body} }}", {"N": 2**20})))
        assert len(made.launches) == 1
        return pstats.Stats(profile).total_calls / count

    assert calls_for_each(128) < 1.3 * calls_for_each(32)


def test_many_columns_need_no_fill():
    body = "\n".join(f"y[i, {c * 7 % 40}] = x[i] + {c}" for c in range(40))
    assert "starts as 0" not in described(f"kernel f(x: f32[N]) -> (y: f32[N, 40]) {{ {body} }}", {"N": 999}, "triton")
