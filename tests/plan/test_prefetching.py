"""Prefetches are made where waits show, stay within their tensors, and change no result."""

import pytest
import torch
import torch.nn.functional as F
from plan.planning import definition_of, described, example, pinned, planned, random, run

from dslc.lower import lower
from dslc.plan.schedule import LaunchSchedule, Schedule, Shape
from dslc.runtime import Kernel
from dslc.tile.ir import Prefetch
from dslc.tile.walking import instructions

ALWAYS, NEVER = (Schedule(launches=(LaunchSchedule(prefetch=wanted),)) for wanted in (True, False))
LAYER_NORM = """kernel f(x: bf16[M, N], w: bf16[N], b: bf16[N]) -> (y: bf16[M, N]) {
    centre[m] = mean(x[m, n] for n)
    y[m, n] = (x[m, n] - centre[m]) * rsqrt(mean((x[m, k] - centre[m]) ** 2 for k) + 1e-5) * w[n] + b[n]
}"""
LARGE = {"M": 16384, "N": 8192}


def swept(source, sizes, backend, **options):
    stages = planned(source, sizes, backend, **options).stages
    return {tensor.name for stage in stages for tensor in stage.prefetches.sweeps}


def test_blocks_that_hold_much_and_meet_prefetch_for_later_ones():
    assert swept(LAYER_NORM, LARGE, "tilelang") == {"x"}
    assert not swept(LAYER_NORM, LARGE, "tilelang", schedule=NEVER)
    assert not swept(LAYER_NORM, LARGE | {"M": 1024}, "tilelang")  # the cache holds it
    assert not swept("kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] * 2 }", {"N": 2**27}, "tilelang")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("x[m, n] + w[n]", {"x"}),
        ("x[M - 1 - m, n]", set()),
        ("x[(m + M // 2) % M, n]", set()),
        ("x[at[m], n]", set()),
        ("x[m // 2, n]", set()),
    ],
)
def test_only_what_blocks_go_through_in_order_is_prefetched(backend, value, expected):
    source = f"kernel f(x: f32[M, N], w: f32[N], at: i32[M]) -> (y: f32[M, N]) {{ y[m, n] = {value} }}"
    assert swept(source, {"M": 8192, "N": 8192}, backend, schedule=ALWAYS) == expected


@pytest.mark.parametrize("shape", [(37, 130), (1, 5), (300, 1)])
def test_a_prefetch_stays_within_its_tensor(backend, device, shape):
    """The emulators read what is prefetched."""
    source = "kernel f(x: f32[M, N], k: i8[M, N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] * k[m, n] }"
    assert "prefetch x_ptr" in described(source, dict(zip("MN", shape, strict=True)), backend, schedule=ALWAYS)
    x, k = random(*shape, device=device), (random(*shape, device=device) * 9).to(torch.int8)
    assert torch.equal(run(source, backend, x, k, schedule=ALWAYS), x * k)


def test_a_rolling_window_prefetches_each_row_once(device):
    source = example("dilate.k")
    [launch] = lower(planned(source, {"H": 8192, "W": 8192}, "tilelang")).launches
    rows = dict(planned(source, {"H": 8192, "W": 8192}, "tilelang").stages[0].schedule.copies)["y"]
    assert sum(isinstance(step, Prefetch) for step in instructions(launch.kernel.body)) == rows

    source, sizes = source.replace("R = 7", "R = 2"), {"H": 45, "W": 72}
    tiles = (("x_piece", Shape(1, 32, 1)),)
    form = {"copies": (("x", 4),), "tiles": tiles, "loads_ahead": True, "prefetch": True}
    schedule = pinned(source, sizes, "tilelang", taking=["passes", "copies", 16], **form)
    assert "prefetch img_ptr" in described(source, sizes, "tilelang", schedule=schedule)
    image = random(45, 72, device=device)
    assert torch.equal(run(source, "tilelang", image, schedule=schedule), F.max_pool2d(image[None], 5, 1, 2)[0])


def test_a_kernel_to_paste_does_not_prefetch():
    kernel = Kernel(definition_of(LAYER_NORM), backend="triton", schedule=ALWAYS)
    assert "prefetch x_ptr" in kernel.emit("ir", defines=LARGE | {"N": 1024})
    assert "prefetch" not in kernel.emit("kernel", defines=LARGE | {"N": 1024})
