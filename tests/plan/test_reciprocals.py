"""A division by what the host knows is a multiplication, and gives the same quotient and remainder."""

import pytest
import torch
from plan.planning import planned, run

from dslc.lower import lower
from dslc.lower.reciprocals import with_reciprocals
from dslc.program.expr import Const, Op, walk
from dslc.tile.walking import instructions, operands

DIVIDING = """kernel f(x: i32[M], row: u8[N]) -> (quotient: i32[M], rest: i32[M]) {
    forall m { n = max(x[m], 0); quotient[m] = i32(n // N); rest[m] = i32(n % N) }
}"""
LARGEST = 2**31 - 1


def divisions(source, sizes, backend):
    """Those by other than a constant, before and after."""
    pipeline = lower(planned(source, sizes, backend))
    for each in (pipeline, with_reciprocals(pipeline)):
        steps = [step for launch in each.launches for step in instructions(launch.kernel.body)]
        nodes = walk(*(operand for step in steps for operand in operands(step)))
        dividing = [node for node in nodes if isinstance(node, Op) and node.name in ("floordiv", "mod")]
        yield sum(not isinstance(node.args[1], Const) for node in dividing)


def test_quotients_are_exact_around_every_edge(backend, device):
    before, after = divisions(DIVIDING, {"M": 64, "N": 1000}, backend)
    assert before and not after
    generator = torch.Generator().manual_seed(0)
    for divisor in (1, 2, 3, 7, 641, 2**16, 2**16 + 1, 6700417, 2**29 + 1, 2**30 - 1, 2**30):
        factors = torch.randint(LARGEST // divisor + 1, (16,), generator=generator)
        factors[:3] = torch.tensor([0, 1, LARGEST // divisor])
        x = (factors[:, None] * divisor + torch.tensor([-1, 0, 1, LARGEST])).flatten().clamp(0, LARGEST).int()
        row = torch.zeros(1, dtype=torch.uint8, device=device).expand(divisor)
        quotient, rest = run(DIVIDING, backend, x.to(device), row)
        assert torch.equal(quotient.cpu(), x // divisor) and torch.equal(rest.cpu(), x % divisor), divisor


def test_a_block_finds_its_tile_without_dividing(backend):
    source = "kernel f(x: f32[B, H, W]) -> (y: f32[B, W, H]) { y[b, j, i] = x[b, i, j] }"
    before, after = divisions(source, {"B": 40, "H": 3000, "W": 3000}, backend)
    assert before and not after


@pytest.mark.parametrize("divisor", ["k", "x[0]"])
def test_what_changes_with_each_call_is_divided_by_on_the_card(backend, divisor):
    source = f"kernel f(x: i32[M], k: i32) -> (y: i32[M]) {{ y[m] = max(x[m], 0) // max({divisor}, 1) }}"
    before, after = divisions(source, {"M": 64}, backend)
    assert before == after > 0


def test_a_loop_may_have_the_name_of_what_the_host_passes(backend, device):
    source = "kernel f(x: i32[N], end: u8[]) -> (y: i64[]) { y = sum(x[shift % N] for shift in 0..end) }"
    x, end = torch.tensor([1, 10, 100], dtype=torch.int32), torch.tensor(8, dtype=torch.uint8)
    assert run(source, backend, x.to(device), end.to(device), fuse=False) == 233
