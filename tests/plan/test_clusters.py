"""The blocks of a cluster keep a long row in registers between them."""

import pytest
import torch
import torch.nn.functional as F
from plan.planning import definition_of, described, pinned, planned, random, run, whole_numbers

from dslc.plan.schedule import LaunchSchedule, Schedule, ScheduleError, Shape
from dslc.plan.schedule_text import read_schedules, show_schedule
from dslc.runtime import Kernel

SOFTMAX = """kernel f(x: f32[M, N]) -> (y: f32[M, N]) {
    e[m, n] = exp(x[m, n] - max(x[m, k] for k))
    y[m, n] = e[m, n] / sum(e[m, k] for k)
}"""
CHANNELS = """kernel f(x: f32[B, C, L]) -> (y: f32[B, C, L], top: i64[C]) {
    y[b, c, n] = x[b, c, n] - sum(x[i, c, k] for i, k)
    top[c] = argmax(x[0, c, k] for k)
}"""
LOSS = """kernel f(inout x: f32[M, N], label: i64[M]) -> (loss: f32[]) {
    count = sum(label[m] >= 0 for m)
    top[m] = max(x[m, n] for n)
    loss = sum(top[m] - x[m, label[m]] for m if label[m] >= 0)
    x[m, n] = x[m, n] - top[m] + count * (n == label[m])
}"""


def in_clusters(source, sizes, blocks, **tiles):
    """The launch with the rows, whole, on these tiles."""
    schedule = pinned(source, sizes, "tilelang", taking=("no",))
    return Schedule(None, schedule.choices, (LaunchSchedule(tiles=tuple(tiles.items()), cluster=blocks),))


def test_a_long_row_is_read_once():
    text = described(SOFTMAX, {"M": 1024, "N": 131072}, "tilelang")
    assert "1 launch\n" in text and "in clusters of" in text and "held in one tile" in text and "again" not in text


@pytest.mark.parametrize("length", [1, 1000, 1024, 2500])  # the last needs a loop
def test_softmax(length, device):
    x = random(3, length, device=device)
    schedule = in_clusters(SOFTMAX, {"M": 3, "N": length}, 4, n=Shape(2, 256, 2))
    torch.testing.assert_close(run(SOFTMAX, "tilelang", x, schedule=schedule), x.softmax(1))


def test_a_reduction_over_two_indices(device):
    x = whole_numbers(7, 3, 50, device=device)
    schedule = in_clusters(CHANNELS, {"B": 7, "C": 3, "L": 50}, 4, n=Shape(1, 32, 2), b=Shape(1, 8, 1))
    y, top = run(CHANNELS, "tilelang", x, schedule=schedule)
    assert torch.equal(y, x - x.sum((0, 2), keepdim=True)) and torch.equal(top, x[0].argmax(1))


@pytest.mark.parametrize(("blocks", "tile"), [(4, Shape(4, 256, 4)), (16, Shape(1, 2048, 2)), (2, Shape(2, 64, 1))])
def test_a_cluster_keeps_the_reproducible_order(blocks, tile, device):
    source = "kernel f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] - sum(x[m, k] for k) }"
    x, schedule = random(2, 3000, device=device), in_clusters(source, {"M": 2, "N": 3000}, blocks, n=tile)
    level = F.pad(x, (0, 4096 - 3000))
    while level.shape[1] > 1:
        level = level[:, 0::2] + level[:, 1::2]
    assert torch.equal(run(source, "tilelang", x, schedule=schedule, reproducible=True), x - level)


def loss_of(x, label):
    top, hot = x.amax(1, keepdim=True), F.one_hot(label.clamp(0), x.shape[1]) * (label >= 0)[:, None]
    return ((top - x) * hot).sum(), x - top + (label >= 0).sum() * hot


def test_a_loss_does_not_delay_the_update_of_its_rows(backend):
    plan = planned(LOSS, {"M": 4096, "N": 8192}, backend)
    [update] = (stage.group.members for stage in plan.stages if "x" in stage.group.members)
    assert any(name.startswith("top") for name in update)


def test_a_count_does_not_come_between_the_passes_of_a_row_unless_launches_are_pinned_so(backend):
    source, sizes = (
        """kernel f(x: f32[M, N], label: i64[M]) -> (y: f32[M, N], loss: f32[]) {
        top[m] = max(x[m, n] for n)
        count = sum(label[m] >= 0 for m)
        y[m, n] = (x[m, n] - top[m]) / count
        loss = sum(top[m] for m) / count
    }""",
        {"M": 4096, "N": 8192},
    )
    assert "reads `x` again" not in described(source, sizes, backend)
    late = planned(source, sizes, backend, schedule=Schedule(choices=(("scalars first", False),))).schedule
    older = Schedule(None, tuple(pair for pair in late.choices if pair[0] != "scalars first"), late.launches)
    assert planned(source, sizes, backend, schedule=older).schedule == older


@pytest.mark.parametrize("tile", [Shape(2, 128, 2), Shape(1, 64, 1)])  # the second needs a loop
def test_an_update_in_place_waits_for_the_reads_of_all_blocks(tile, device):
    x, label = whole_numbers(4, 500, device=device), torch.tensor([499, 0, -1, 250], device=device)
    free = planned(LOSS, {"M": 4096, "N": 8192}, "tilelang").schedule
    [rows] = (launch.statements for launch in free.launches if "x" in launch.statements)
    schedule = Schedule(None, free.choices, (LaunchSchedule(rows, tiles=(("n", tile),), cluster=2),))
    loss, updated = loss_of(x, label)
    assert run(LOSS, "tilelang", x, label, schedule=schedule) == loss and torch.equal(x, updated)


@pytest.mark.parametrize(
    ("backend", "blocks", "tiles", "cause"),
    [
        ("triton", 2, {"n": Shape(1, 256)}, "at most 1 on this backend"),
        ("tilelang", 3, {"n": Shape(1, 256)}, "power of two"),
        ("tilelang", 0, {"n": Shape(1, 256)}, "1 or more blocks"),
        ("tilelang", 16, {"n": Shape(1, 256)}, "512 to 8192 threads"),
        ("tilelang", 2, {"n": Shape(1, 64), "m": Shape(1, 2)}, "cannot divide m"),
    ],
)
def test_an_illegal_cluster_is_refused(backend, blocks, tiles, cause):
    sizes = {"M": 64, "N": 1000}
    with pytest.raises(ScheduleError, match=cause):
        planned(SOFTMAX, sizes, backend, schedule=in_clusters(SOFTMAX, sizes, blocks, **tiles))


def test_a_schedule_keeps_its_cluster():
    schedule = planned(SOFTMAX, {"M": 1024, "N": 131072}, "tilelang").schedule
    assert "cluster = " in (text := show_schedule("f", schedule)) and read_schedules(text)["f"] == schedule


@pytest.mark.gpu
@pytest.mark.parametrize(("blocks", "threads"), [(2, 1024), (8, 512), (16, 256)])
def test_competing_streams_and_a_graph(blocks, threads):
    schedule = in_clusters(
        SOFTMAX, {"M": 700, "N": 65535}, blocks, n=Shape(65536 // blocks // threads, blocks * threads)
    )
    softmax, streams = Kernel(definition_of(SOFTMAX), backend="tilelang", schedule=schedule), []
    inputs = [random(700, 65535, device="cuda") * scale for scale in (1, 2, 3)]
    softmax(inputs[0]), torch.cuda.synchronize()
    for x in inputs * 4:
        with torch.cuda.stream(torch.cuda.Stream()):
            streams.append((softmax(x), x))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        streams.append((softmax(inputs[1]), inputs[1]))
    graph.replay()
    for y, x in streams:
        torch.testing.assert_close(y, x.softmax(1), rtol=1e-4, atol=0)
