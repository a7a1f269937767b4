"""Chains, in which blocks wait for each other: they are reached, give what PyTorch gives, and wait for enough."""

import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from plan.planning import definition_of, described, planned, random, whole_numbers

import dslc
from dslc.backends import BACKENDS
from dslc.lower import lower
from dslc.plan.schedule import Schedule, ScheduleError
from dslc.runtime import Kernel, emulation
from dslc.tile.ir import Atomic, Receive, Ticket
from dslc.tile.walking import instructions

SOFTMAX = """kernel f(x: f32[M, N]) -> (y: f32[M, N]) {
    top[m] = max(x[m, n] for n)
    total[m] = sum(exp(x[m, n] - top[m]) for n)
    y[m, n] = exp(x[m, n] - top[m]) / total[m]
}"""
SHIFT = """kernel f(inout x: f32[M, N], at: i64[M]) -> (picked: f32[]) {
    top[m] = max(x[m, n] for n)
    picked = sum(x[m, at[m]] - top[m] for m)
    x[m, n] = x[m, n] - top[m]
}"""
CHANNELS = """kernel f(x: f32[B, C, N]) -> (y: f32[B, C, N]) {
    mu[c] = mean(x[b, c, n] for b, n)
    spread[c] = max(abs(x[b, c, n] - mu[c]) for b, n)
    y[b, c, n] = (x[b, c, n] - mu[c]) / spread[c]
}"""
GROUPS = """kernel f(x: f32[B, C, N]) -> (y: f32[B, C, N]) {
    require C % 2 == 0
    top[b, g in 0..2] = max(x[b, g * (C // 2) + k, n] for k in 0..C // 2, n)
    y[b, c, n] = x[b, c, n] - top[b, c // (C // 2)]
}"""
CUMSUM = "kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = cumsum(x[i], along=i) }"
REVERSE = """kernel f(a: f32[B, T], b: f32[B, T]) -> (h: f32[B, T]) {
    h[r, t] = linrec(a[r, t], b[r, t], along=t, reverse=true)
}"""
COMPACT = """kernel f(x: f32[N]) -> (kept: f32[N]) {
    forall i {
        place = cumsum(x[i] > 0, along=i, exclusive=true)
        if x[i] > 0 { kept[place] = x[i] }
    }
}"""


def chained(dimension, length, *more):
    return Schedule(choices=(("chain", True), (f"chained chunks of dimension {dimension}", length), *more))


def softmax(make, device, lag=0):
    x = random(5, 203, device=device)
    torch.testing.assert_close(make(SOFTMAX, chained("1 of x", 32, ("lag of the chain to y", lag)))(x), x.softmax(1))


def in_place(make, device):
    x, at = whole_numbers(6, 100, device=device), torch.tensor([0, 99, 50, 3, 64, 31], device=device)
    expected = x - x.amax(1, keepdim=True)
    assert make(SHIFT, chained("1 of x", 32))(x, at) == expected.gather(1, at[:, None]).sum()
    assert torch.equal(x, expected)


def two_statistics(make, device):
    x = random(3, 4, 70, device=device)
    centred = x - x.mean((0, 2), keepdim=True)
    expected = centred / centred.abs().amax((0, 2), keepdim=True)
    torch.testing.assert_close(make(CHANNELS, chained("2 of x", 32))(x), expected)


def groups(make, device):
    x = random(2, 6, 70, device=device)
    grouped = x.view(2, 2, -1)
    assert torch.equal(make(GROUPS, chained("2 of x", 32))(x), (grouped - grouped.amax(2, keepdim=True)).view_as(x))


def scan(make, device):
    x = whole_numbers(301, device=device)
    assert torch.equal(make(CUMSUM, chained("0 of x", 8))(x), x.cumsum(0))


def reverse_recurrence(make, device):
    a, b = random(12, 100, device=device).sign(), whole_numbers(12, 100, device=device)
    state = 0
    expected = torch.stack([state := a[:, t] * state + b[:, t] for t in reversed(range(100))][::-1], 1)
    assert torch.equal(make(REVERSE, chained("1 of a", 16))(a, b), expected)  # with more rows than a block polls


def compact(make, device):
    x = random(301, device=device)
    assert torch.equal(make(COMPACT, chained("0 of x", 16))(x), F.pad(x[x > 0], (0, (x <= 0).sum())))


CASES = [softmax, in_place, two_statistics, groups, scan, reverse_recurrence, compact]


def kernel(backend, source, schedule):
    return Kernel(definition_of(source), backend=backend, schedule=schedule)


@pytest.mark.parametrize("case", [*CASES, partial(softmax, lag=1000), partial(softmax, lag=1 << 30)])
def test_a_chain_gives_what_pytorch_gives(backend, device, case):
    case(partial(kernel, backend), device)


def counters_in(code, arguments):
    return arguments[code.parameters.index(code.body[0].access.buffer)]


@pytest.mark.parametrize("case", CASES)
def test_blocks_may_run_in_any_order_that_their_waits_allow(monkeypatch, case):
    """The latest ticket that can run does, so a block that waits for too little reads what is not yet there."""
    made, overtaken = emulation.emulator_for, []

    def latest_first(backend, code):
        run = made(backend, code)
        if not isinstance(code.body[0], Ticket):
            return run

        def runs(ticket, arguments):
            counters_in(code, arguments)[0, 0] = ticket
            try:
                run(1, arguments)
            except RuntimeError as error:
                assert "deadlock" in str(error)
                return False
            return True

        def launch(blocks, arguments):
            waiting = []
            for ticket in reversed(range(blocks)):
                if not runs(ticket, arguments):
                    waiting.insert(0, ticket)
                elif waiting:
                    overtaken.append(ticket)
                    waiting = [later for later in waiting if not runs(later, arguments)]
            assert not waiting

        return launch

    monkeypatch.setattr(emulation, "emulator_for", latest_first)
    case(partial(kernel, "triton"), "cpu")
    assert overtaken


def test_an_emulator_reports_a_wait_that_would_never_end(backend, monkeypatch):
    made = emulation.emulator_for

    def without_the_first_ticket(backend, code):
        def launch(blocks, arguments):
            counters_in(code, arguments)[0, 0] = 1
            made(backend, code)(blocks - 1, arguments)

        return launch if isinstance(code.body[0], Ticket) else made(backend, code)

    monkeypatch.setattr(emulation, "emulator_for", without_the_first_ticket)
    with pytest.raises((RuntimeError, dslc.Error), match="deadlock"):
        softmax(partial(kernel, backend), "cpu")


@pytest.mark.parametrize(
    ("source", "sizes", "links"),
    [
        (SOFTMAX, {"M": 128, "N": 2**20}, 3),  # too long for a cluster
        (CUMSUM, {"N": 2**27}, 4),
        (SOFTMAX, {"M": 2**14, "N": 4096}, 1),  # a block holds a row
        (CUMSUM, {"N": 2**20}, 1),  # the cache holds everything
    ],
)
def test_the_model_chains_what_would_else_come_from_memory_twice(backend, source, sizes, links):
    assert max(map(len, planned(source, sizes, backend).launches)) == links


def test_a_chain_is_explained_and_its_schedule_gives_it_again():
    sizes = {"M": 512, "N": 2**18}
    assert "link 3 of 3 in a chain by m, " in described(SOFTMAX, sizes, "triton")
    first = planned(SOFTMAX, sizes)
    assert lower(planned(SOFTMAX, sizes, schedule=first.schedule)).launches[1].blocks == lower(first).launches[1].blocks


def test_a_printed_chain_says_what_each_added_parameter_is():
    source = """kernel f(x: f32[M, N], rows: f32) -> (y: f32[M, N]) {
        y[m, n] = x[m, n] * rows / sum(x[m, k] for k)
    }"""
    kernel = dslc.compile(source, backend="triton", schedule="[f.choices]\nchain = true")
    text = kernel.emit("kernel", defines={"M": 128, "N": 2**20})
    parameters, body = text.split("def f_kernel(")[1].split("):", 1)
    explained = {name for names in re.findall(r"# ([\w, ]+):", body) for name in names.split(", ")}
    added = re.findall(r"(\w+(?=: tl.int32)|\w+_mail_ptr)", parameters)
    assert explained == {"counters_ptr", *added} - {"M", "N"}


@pytest.mark.parametrize(
    ("source", "dimension", "fences"),
    [(CUMSUM, "0 of x", 0), (SOFTMAX, "1 of x", 0), (COMPACT, "0 of x", 0), (SHIFT, "1 of x", 2)],
)
def test_links_need_a_fence_only_to_order_more_than_their_results(backend, source, dimension, fences):
    plan = planned(source, {"M": 64, "N": 2**20}, backend, schedule=chained(dimension, 4096))
    steps = [step for launch in lower(plan).launches for step in instructions(launch.kernel.body)]
    assert sum(isinstance(step, Atomic) and step.releases for step in steps) == fences
    assert any(isinstance(step, Receive) for step in steps) == (not fences)


def test_a_schedule_that_names_no_chain_still_holds():
    schedule = Schedule(choices=(("chunks of dimension 0 of x", 8192),))
    assert len(planned(CUMSUM, {"N": 2**27}, schedule=schedule).launches) == 3


def uses_top(use):
    return f"""kernel f(x: f32[M, N], at: i64[M]) -> (y: f32[M, N]) {{
        top[m] = max(x[m, n] for n)
        y[m, n] = x[m, n] - top[m] * {use}
    }}"""


@pytest.mark.parametrize("use", ["top[M - 1 - m]", "top[at[m]]", "sum(top[k] for k)"])
def test_launches_that_need_later_rows_are_not_chained(use):
    with pytest.raises(ScheduleError, match="no chain is legal"):
        planned(uses_top(use), {"M": 512, "N": 2**18}, schedule=chained("1 of x", 4096))


def test_the_last_link_may_need_earlier_rows(backend, device):
    x = whole_numbers(40, 40, device=device)
    top = x.amax(1, keepdim=True)
    y = kernel(backend, uses_top("top[0]"), chained("1 of x", 32))(x, torch.zeros(40, dtype=torch.int64, device=device))
    assert torch.equal(y, x - top * top[0])


@pytest.mark.parametrize("shape", [(0, 70), (3, 0), (1, 1), (3, 70)])
def test_a_chain_is_right_for_sizes_far_below_those_it_was_planned_for(backend, shape):
    source = (
        "kernel f(x: f32[M, N]) -> (s: f32[M], y: f32[M, N]) { s[m] = sum(x[m, n] for n)\n y[m, n] = x[m, n] - s[m] }"
    )
    plan = planned(source, {"M": 513, "N": 2**18 - 1}, backend, schedule=Schedule(choices=(("chain", True),)))
    assert len(plan.launches) < len(plan.stages)
    x = whole_numbers(*shape, device="cpu")
    tensors = {"x": x, "s": torch.full(shape[:1], 7.0), "y": torch.empty(shape)}
    emulation.Emulation(BACKENDS[backend], lower(plan)).run(tensors, dict(zip("MN", shape, strict=True)))
    assert torch.equal(tensors["s"], x.sum(1)) and torch.equal(tensors["y"], x - x.sum(1, keepdim=True))
