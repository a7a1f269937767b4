"""`for` loops, against the same loops in PyTorch."""

import re
import zlib
from functools import partial, reduce
from random import Random

import pytest
import torch
from conformance.loops import SHAPES, LoopWriter

import dslc
from semantics.common import assert_same

B, T, D = 3, 13, 4


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def rnn(x, a):
    h, steps = torch.zeros_like(x[:, 0]), []
    for each in x.unbind(1):
        steps.append(h := torch.tanh(a * h + each))
    return torch.stack(steps, 1), h


def spikes(x, a):
    v, steps = torch.zeros_like(x[:, 0]), []
    for each in x.unbind(1):
        v = a * v + each
        steps.append(v * (v > 0.5))
        v = torch.where(v > 0.5, 0, v)
    return torch.stack(steps, 1), v


def two_taps(x, a):
    steps = [torch.zeros_like(x[:, 0])] * 2
    for each in x.unbind(1):
        steps.append(torch.sin(each + a * steps[-1] - 0.5 * steps[-2]))
    return torch.stack(steps[2:], 1), steps[-1]


def backward_in_place(x, a):
    steps = list(x.unbind(1))
    for t in reversed(range(len(steps) - 1)):
        steps[t] = torch.maximum(steps[t], a * steps[t + 1])
    return torch.stack(steps, 1), steps[0]


def gated(x, a):
    h, c, steps = x[:, 0], torch.ones_like(x[:, 0]), []
    for t, each in enumerate(x.unbind(1)):
        gate = torch.sigmoid(each + a * h - each.amax(1, keepdim=True))
        c = gate * c + (1 - gate) * t
        steps.append(h := torch.tanh(c) + each)
    return torch.stack(steps, 1), c


def shares(x, a):
    h, steps = torch.ones_like(x[:, 0]), []
    for each in x.unbind(1):
        h = h * a + each
        steps.append(h * h.sum(1, keepdim=True))
    return torch.stack(steps, 1), h


def mixing(x, a):
    h, steps = torch.zeros_like(x[:, 0]), []
    for each in x.unbind(1):
        steps.append(h := torch.tanh(h.roll(1, 1) * a + each))
    return torch.stack(steps, 1), h


HEADER = "kernel k(x: f32[B, T, D], a: f32[D]) -> (y: f32[B, T, D], h: f32[B, D])"
RECURRENCES = {
    rnn: "for t in 0..T { h[b, d] = tanh(a[d] * h[b, d] + x[b, t, d]); y[b, t, d] = h[b, d] }",
    spikes: """forall b, d { for t in 0..T {
        h[b, d] = a[d] * h[b, d] + x[b, t, d]
        if h[b, d] > 0.5 { y[b, t, d] = h[b, d]; h[b, d] = 0 }
    } }""",
    two_taps: """for t in 0..T {
        y[b, t, d] = sin(x[b, t, d] + a[d] * y.fill(0)[b, t - 1, d] - 0.5 * where(t > 1, y[b, t - 2, d], 0))
    }
    h[b, d] = y[b, T - 1, d]""",
    backward_in_place: """y[b, t, d] = x[b, t, d]
    for s in 1..T { t = T - 1 - s; y[b, t, d] = max(y[b, t, d], a[d] * y[b, t + 1, d]) }
    h[b, d] = y[b, 0, d]""",
    gated: """o[b, d] = x[b, 0, d]; h[b, d] = 1
    for t in 0..T {
        top[b] = max(x[b, t, d] for d)
        gate[b, d] = sigmoid(x[b, t, d] + a[d] * o[b, d] - top[b])
        h[b, d] = gate[b, d] * h[b, d]; h[b, d] += (1 - gate[b, d]) * t
        o[b, d] = tanh(h[b, d]) + x[b, t, d]
        y[b, t, d] = o[b, d]
    }""",
    shares: """h[b, d] = 1
    for t in 0..T { h[b, d] = h[b, d] * a[d] + x[b, t, d]; y[b, t, d] = h[b, d] * sum(h[b, e] for e) }""",
}
MIXING = "for t in 0..T { h[b, d] = tanh(h[b, (d + 3) % 4] * a[d] + x[b, t, d]); y[b, t, d] = h[b, d] }"


def text_of(function):
    if function is mixing:  # a point can hold a whole row only if its length is fixed
        return f"{HEADER.replace('D', '4')} {{ {MIXING} }}"
    return f"{HEADER} {{\n{RECURRENCES[function]}\n}}"


each_recurrence = pytest.mark.parametrize("function", [*RECURRENCES, mixing], ids=lambda function: function.__name__)


def assert_all_close(actual, expected):
    torch.testing.assert_close([each.cpu() for each in actual], list(expected), rtol=1e-4, atol=1e-4)


def gradients(function, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    results = function(*inputs)
    results = [results] if torch.is_tensor(results) else results
    seeds = [normal(*each.shape, seed=5).to(each.device) for each in results]
    return torch.autograd.grad(results, inputs, seeds)


@each_recurrence
def test_a_recurrence_gives_what_the_loop_does(build, function):
    x, a = normal(B, T, D), normal(D, seed=1) / 2
    assert_all_close(build(text_of(function))(x, a), function(x, a))


@each_recurrence
def test_a_recurrence_is_not_written_out(function):
    x, a = normal(1, 1100, D), normal(D, seed=1) / 4  # more passes than the limit
    assert_all_close(dslc.compile(text_of(function))(x, a), function(x, a))


@each_recurrence
def test_gradients_of_a_recurrence(function):
    x, a, kernel = normal(B, T, D), normal(D, seed=1) / 2, dslc.compile(text_of(function))
    assert_all_close(gradients(kernel, x, a), gradients(function, x, a))


def generated_loop(seed):
    random = Random(seed)
    dtype = random.choice(["f32", "i32"])
    lines = LoopWriter(random, {name: name for name in "xg" + "".join(SHAPES)}, dtype == "f32").lines()
    written = ", ".join(f"inout {name}: {dtype}[{', '.join(shape)}]" for name, shape in SHAPES.items())
    return dtype, f"(x: {dtype}[M, N], {written}) {{\n" + "\n".join(lines) + "\n}"


def assert_rolls_as_written_out(seed):
    """Five passes that are known at compile time are written out."""
    (dtype, rest), sizes, results = generated_loop(seed), {"M": 2, "N": 5, "3": 3, "4": 4}, []
    shapes = [[sizes[size] for size in shape] for shape in [["M", "N"], *SHAPES.values()]]
    for header in ("kernel k", "kernel k[N]"):
        tensors = [
            normal(shape, seed=at) if dtype == "f32" else (normal(shape, seed=at) * 3).int()
            for at, shape in enumerate(shapes)
        ]
        dslc.compile(header + rest)(*tensors)
        results.append(tensors)
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-6, msg=lambda message: f"{message}\n{rest}")


@pytest.mark.filterwarnings("ignore:.*no recurrence")
def test_generated_loops_give_what_they_do_written_out():
    for seed in range(25):
        assert_rolls_as_written_out(seed)


SINKHORN = """kernel k(x: f32[B, N, N], steps: i32) -> (p: f32[B, N, N]) {
    p[b, i, j] = x[b, i, j]
    for s in 0..steps {
        p[b, i, j] -= logsumexp(p[b, i, k] for k)
        p[b, i, j] -= max(p[b, k, j] for k) / 2
    }
}"""


def sinkhorn(p, steps):
    for _ in range(steps):
        p = p - p.logsumexp(2, keepdim=True)
        p = p - p.amax(1, keepdim=True) / 2
    return p


def test_a_small_matrix_stays_in_one_launch_for_any_count(build, backend):
    text, x = SINKHORN.replace("N", "3"), normal(5, 3, 3)
    kernel = build(text)
    assert_all_close([kernel(x, steps) for steps in (-1, 0, 1, 12)], [sinkhorn(x, steps) for steps in (-1, 0, 1, 12)])
    assert dslc.compile(text, backend=backend).emit("plan").count("\nlaunch ") == 1


def test_a_pass_with_many_quotients_divides_exactly(build):
    """They share one check of their operands, which the first matrices pass."""
    text = """kernel k(x: f32[B, 4, 4], steps: i64) -> (p: f32[B, 4, 4]) {
        p[b, i, j] = x[b, i, j]
        for s in 0..steps { p[b, i, j] = p[b, i, j] / (p[b, i, 0] + p[b, i, 3]) }
    }"""
    x, kernel = normal(40, 4, 4).abs(), build(text)
    edges = torch.tensor([0, -0.0, 1e-44, 1e-30, -1, 3e38, torch.inf, torch.nan]).repeat(2).view(4, 4)
    for start in (x, torch.stack([edges, edges.T, x[0] * 1e-38, x[1] * 1e38, *x[4:]])):
        assert_same(kernel(start, 3), reduce(lambda p, _: p / (p[..., :1] + p[..., 3:]), range(3), start))


def test_a_state_is_divided_by_a_value_that_its_tile_shares(build):
    text = """kernel k(x: f32[N], by: f32[T]) -> (y: f32[N]) {
        y[n] = x[n]
        for t in 0..T { y[n] = y[n] / by[t] + 1 }
    }"""
    x, by = normal(600), normal(5, seed=1).abs()
    kernel = build(text, schedule="[[k.launch]]\ntiles.n = { registers = 4, threads = 32, vector = 4 }\n")
    assert_same(kernel(x, by), reduce(lambda y, divisor: y / divisor + 1, by, x))


@pytest.mark.parametrize("size", ["3", "N"], ids=["kept", "written out"])
def test_counts_that_change_from_call_to_call_train(size):
    kernel, x = dslc.compile(SINKHORN.replace("N", size)), normal(2, 3, 3).round()  # with ties
    for steps in (2, 3, 2):
        assert_all_close([kernel(x, steps)], [sinkhorn(x, steps)])
        assert_all_close(gradients(partial(kernel, steps=steps), x), gradients(partial(sinkhorn, steps=steps), x))


def test_a_loop_that_is_written_out_needs_its_count_to_be_printed():
    kernel = dslc.compile(SINKHORN, backend="triton")
    with pytest.raises(dslc.CompileError, match=r"needs the value of `steps`(?s:.*)-D steps="):
        kernel.emit("plan")
    assert "the loop was written out for" in kernel.emit("source", defines={"steps": 1, "B": 4, "N": 32})
    with pytest.raises(dslc.CompileError, match=r"1,024 passes(?s:.*)because each pass reduces many elements of `p`"):
        kernel(normal(1, 2, 2), 5000)


def test_a_caller_gives_a_loop_its_count():
    caller = "kernel twice(x: f32[B, N, N], n: i32) -> (y: f32[B, N, N]) { y = k(x, 2 * n) }"
    kernel, x = dslc.compile(f"{SINKHORN}\n{caller}", name="twice"), normal(2, 3, 3)
    assert_all_close([kernel(x, 1), kernel(x, 2)], [sinkhorn(x, 2), sinkhorn(x, 4)])


def test_a_state_that_chooses_what_is_read(build):
    text = """kernel k(word: i64[B, T], table: i64[S, A]) -> (state: i64[B]) {
        for t in 0..T { state[b] = table[state[b], word[b, t]] }
    }"""
    table = torch.tensor([[1, 2], [2, 0], [0, 1]])
    assert build(text)(torch.tensor([[0, 0, 1], [1, 1, 1]]), table).tolist() == [1, 0]


def test_a_narrow_temporary_does_not_round_between_passes():
    text = """kernel k(x: bf16[T]) -> (y: f32[1]) {
        h[i in 0..1] = x[0]
        for t in 1..T { h[i] = h[i] * 0.99 + x[t] }
        y[i] = h[i]
    }"""
    x = normal(40).bfloat16()
    assert dslc.compile(text)(x).item() == reduce(lambda h, each: h * 0.99 + each, x.float()).item()


def test_a_bad_subscript_in_a_loop_raises(build):
    text = "kernel k(x: f32[N], at: i64[T]) -> (h: f32[]) { for t in 0..T { h = tanh(h + x[at[t]]) } }"
    with pytest.raises(IndexError, match="`x`"):
        build(text)(normal(4), torch.tensor([0, 4, 1]))


def test_backends_train_a_recurrence(backend, device):
    x, a, kernel = normal(B, T, D), normal(D, seed=1) / 2, dslc.compile(text_of(rnn), backend=backend)
    assert_all_close(gradients(kernel, x.to(device), a.to(device)), gradients(rnn, x, a))


def test_second_derivatives_of_a_recurrence():
    inputs = [each.double().requires_grad_() for each in (normal(1, 4, 2), normal(2, seed=1))]
    assert torch.autograd.gradgradcheck(dslc.compile(text_of(rnn).replace("f32", "f64")), inputs)


@pytest.mark.parametrize("function", [rnn, two_taps, mixing], ids=lambda function: function.__name__)
def test_the_printed_derivative_is_a_loop_too(function):
    x, a, text = normal(B, T, D), normal(D, seed=1) / 2, dslc.compile(text_of(function), backend="triton").emit("grad")
    backward = dslc.compile(text, name="k_backward")
    given = {"x": x, "a": a, "d_y": normal(B, T, D, seed=5), "d_h": normal(B, D, seed=5)}
    given |= dict(zip("yh", function(x, a), strict=True))
    names = re.findall(r"(\w+): f32", text.partition("kernel k_backward")[2].partition("->")[0])
    assert_all_close(backward(*map(given.get, names)), gradients(function, x, a))
    assert "scan(loop, " in dslc.compile(text, name="k_backward", backend="triton").emit("ir")


def test_a_ragged_range_in_a_loop():
    text = """kernel k(x: f32[B, T, D], a: f32[D], width: i64[B]) -> (y: f32[B, T, D], h: f32[B, D]) {
        forall b, d in 0..min(width[b], D) { BODY }
    }""".replace("BODY", RECURRENCES[rnn])
    x, a, width = normal(2, 1100, D), normal(D) / 4, torch.tensor([1, 9])
    kept = torch.arange(D) < width[:, None]
    assert_all_close(dslc.compile(text)(x, a, width), rnn(x * kept[:, None], a))


def test_a_loop_within_a_loop_on_unsigned_state(build):
    text = """kernel crc(data: u8[B, T]) -> (c: u32[B]) {
        c[b] = 0xFFFFFFFF
        for t in 0..T {
            c[b] = c[b] ^ u32(data[b, t])
            for bit in 0..8 { c[b] = where(c[b] & 1 == 1, c[b] >> 1 ^ 0xEDB88320, c[b] >> 1) }
        }
        c[b] = ~c[b]
    }"""
    words = [b"a recurrence", b"of two loops"]
    assert build(text)(torch.tensor(list(map(list, words)), dtype=torch.uint8)).tolist() == list(map(zlib.crc32, words))


NAMED_STATES = """kernel f(x: f32[B, T]) -> (y: f32[B, T]) {
    num: f32[B] = 3
    top: f32[B] = 5
    for t in 0..T {
        y[b, t] = num[b] * top[b]
        num[b] = num[b] * num[b] + x[b, t]
        top[b] = max(top[b], x[b, t])
    }
}"""


def test_printed_code_names_the_states_as_the_source_does_and_schedules_do_not(backend):
    schedule = '[[f.launch]]\nstatements = ["y_loop", "y_loop2", "y"]\ncopies = { t = 2 }'
    text = dslc.compile(NAMED_STATES, backend=backend, schedule=schedule).emit("kernel", defines={"B": 64, "T": 64})
    assert "y_loop" not in text
    assert re.search(r"started.*num_carry.*\b3\.0", text) and re.search(r"started.*top_carry.*\b5\.0", text)


def test_a_plan_says_which_state_a_temporary_holds():
    plan = dslc.Kernel(dslc.compile(NAMED_STATES).definition, fuse=False).emit("plan", defines={"B": 4, "T": 16})
    assert re.findall(r"the loop's `(\w+)`", plan) == ["num", "top"]
