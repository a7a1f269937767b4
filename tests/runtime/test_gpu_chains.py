"""Chains at full size, where blocks do wait for each other, and do run in no fixed order."""

import importlib.util

import pytest
import torch
import torch.nn.functional as F
from plan.planning import definition_of
from plan.test_chains import CUMSUM, GROUPS, REVERSE, SHIFT, SOFTMAX

from dslc.plan.schedule import Schedule
from dslc.runtime import Kernel
from dslc.runtime.modules import module_source
from dslc.runtime.variants import Choice, Variants

pytestmark = pytest.mark.gpu

CHAINED = Schedule(choices=(("chain", True),))


def chain(source, backend, *choices):
    return Kernel(definition_of(source), backend=backend, schedule=Schedule(choices=(*CHAINED.choices, *choices)))


def normal(*shape, seed=0):
    return torch.randn(shape, device="cuda", generator=torch.Generator("cuda").manual_seed(seed))


def steps(*shape, seed=0):
    """Their sums are exact in any order."""
    return normal(*shape, seed=seed).round()


def assert_is_softmax(y, x):
    torch.testing.assert_close(y, x.softmax(1), rtol=1e-4, atol=0)


# The last has far more blocks in a row than the card can hold at once.
@pytest.mark.parametrize("shape", [(341, 393_216), (2048, 65_535), (2, 2**26)])
@pytest.mark.parametrize("lag", [0, 1 << 22])
def test_long_rows(backend, shape, lag):
    softmax = chain(SOFTMAX, backend, ("lag of the chain to y", lag))
    for seed in range(3):  # so that stale partial results would be wrong
        x = normal(*shape, seed=seed) * (1 + seed)
        assert_is_softmax(softmax(x), x)


def test_an_update_in_place(backend):
    x, at = steps(1000, 100_003), torch.arange(1000, device="cuda") * 100
    expected = x - x.amax(1, keepdim=True)
    assert chain(SHIFT, backend)(x, at) == expected.gather(1, at[:, None]).sum()
    assert torch.equal(x, expected)


def test_groups_whose_size_only_the_call_gives(backend):
    x = normal(40, 20, 50_000)
    grouped = x.view(40, 2, -1)
    assert torch.equal(chain(GROUPS, backend)(x), (grouped - grouped.amax(2, keepdim=True)).view_as(x))


@pytest.mark.parametrize("length", [2**27, 10**8 + 1])
def test_a_long_scan_is_right_and_repeats_its_bits(backend, length):
    cumsum = chain(CUMSUM, backend)
    for seed in range(3):
        x = steps(length, seed=seed)
        assert torch.equal(cumsum(x), x.cumsum(0))
    first = cumsum(x := normal(length))
    assert all(torch.equal(cumsum(x), first) for _ in range(20))


def test_a_long_reverse_recurrence(backend):
    a, b = torch.where(normal(3, 2**24, seed=1) < 0, -1.0, 1.0), steps(3, 2**24)
    signs = F.pad(a[:, :-1], (1, 0), value=1).cumprod(1)
    assert torch.equal(chain(REVERSE, backend)(a, b), signs * (signs * b).flip(1).cumsum(1).flip(1))


def printed(source, sizes, backend, path):
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    path.write_text(module_source([(Variants(definition_of(source)), sizes, Choice(backend, CHAINED))], arch))
    assert "ticket" in path.read_text()
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.f


@pytest.fixture(params=["runtime", "module"])
def kernels(request, backend, tmp_path):
    if request.param == "runtime":
        return chain(SOFTMAX, backend), chain(CUMSUM, backend)
    return (
        printed(SOFTMAX, {"M": 128, "N": 2**19}, backend, tmp_path / "softmax.py"),
        printed(CUMSUM, {"N": 2**26}, backend, tmp_path / "cumsum.py"),
    )


def test_streams_that_compete(kernels):
    softmax, cumsum = kernels
    streams = [torch.cuda.Stream(priority=priority) for priority in (0, -1)]
    inputs, square = [steps(128, 2**19, seed=seed) for seed in range(2)], normal(4096, 4096)
    torch.cuda.synchronize()
    results = []
    for _ in range(4):
        square @ square  # holds multiprocessors from a third stream
        for stream, x in zip(streams, inputs, strict=True):
            with torch.cuda.stream(stream):
                results.append((x, softmax(x), cumsum(x.view(-1))))
    torch.cuda.synchronize()
    for x, y, sums in results:
        assert_is_softmax(y, x)
        assert torch.equal(sums, x.view(-1).cumsum(0))


def test_a_graph_zeroes_the_counters_for_each_replay(kernels):
    softmax, cumsum = kernels
    x = steps(128, 2**19)
    softmax(x), cumsum(x.view(-1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y, sums = softmax(x), cumsum(x.view(-1))
    for seed in range(1, 4):
        x.copy_(steps(*x.shape, seed=seed))
        graph.replay()
        assert_is_softmax(y, x)
        assert torch.equal(sums, x.view(-1).cumsum(0))
