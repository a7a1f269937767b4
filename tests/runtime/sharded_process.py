"""One of the processes that test_sharding.py starts. It prints what it checked, and fails at the first difference."""

import os
import sys

import pytest
import torch
from shipped import CORE
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

import dslc
from dslc.check import read
from dslc.conform.arguments import as_passed, make_arguments
from dslc.conform.cases import choose_case

MIXED = """kernel mixed(x: f32[M, N], w: f32[N], seed: i64) -> (y: f32[M, N], centre: f32[N], twice: f32[N]) {
    y[m, n] = x[m, n] * w[n] * uniform(seed, m * N + n) + m / M
    centre[n] = mean(x[m, n] * w[n] for m)
    twice[n] = 2 * w[n] * w[n]
}"""
LEADING = """kernel leading(x: f32[..., N], w: f32[N]) -> (y: f32[..., N], centre: f32[N]) {
    y[..., n] = x[..., n] * w[n] / sum(exp(x[..., j]) for j)
    centre[n] = mean(y[..., n] for ...)
}"""
UPDATE = "kernel update(inout x: f32[M, N], g: f32[M, N]) { x[m, n] = x[m, n] + cumsum(g[m, n], along=n) }"


def as_tuple(result):
    return () if result is None else (result,) if torch.is_tensor(result) else tuple(result)


def compare(kernel, tensors, values, mesh, placements, call=None):
    """Tensors that `placements` does not name are replicated. Gives the results and the count of collectives."""
    inouts = [each.name for each in kernel.definition.signature.parameters if each.inout and each.name in tensors]
    wrt = [name for name, t in tensors.items() if t.dtype in (torch.float32, torch.float64) and not inouts]
    whole = {name: t.clone().requires_grad_(name in wrt) for name, t in tensors.items()}
    split = {
        name: distribute_tensor(t.clone(), mesh, placements.get(name, [Replicate()] * mesh.ndim), src_data_rank=None)
        for name, t in tensors.items()
    }
    split = {name: t.requires_grad_(name in wrt) for name, t in split.items()}
    expected = as_tuple(kernel(**whole, **values))
    with CommDebugMode() if call is None else torch.enable_grad() as counted:
        actual = as_tuple((call or kernel)(**split, **values))
    pairs = [*zip(actual, expected, strict=True), *((split[name], whole[name]) for name in inouts)]
    pairs = [(gathered(ours), theirs) for ours, theirs in pairs]
    if trained := [pair for pair in pairs if pair[1].requires_grad and pair[1].itemsize > 1]:
        seeds = [torch.randn(theirs.shape).to(theirs.dtype) for _, theirs in trained]
        for results in zip(*trained, strict=True):
            torch.autograd.backward(results, seeds)
        pairs += [(split[name].grad.full_tensor(), whole[name].grad) for name in wrt if whole[name].grad is not None]
    for ours, theirs in pairs:
        # The parts of a sum are each rounded to its type.
        unit = torch.finfo(theirs.dtype).eps if theirs.is_floating_point() and theirs.itemsize > 1 else 0
        scale = float(theirs.detach().double().nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
        slack = {"rtol": 0, "atol": 4 * max(unit, 1e-5 * bool(unit)) * scale, "equal_nan": True}
        torch.testing.assert_close(ours.double(), theirs.double(), **slack, msg=lambda m: f"{kernel} {placements}: {m}")
    return actual, counted and counted.get_total_counts()


def gathered(tensor):
    """Gloo sends no fp8."""
    return (tensor.detach().float() if tensor.is_floating_point() and tensor.itemsize == 1 else tensor).full_tensor()


def own_kernels(line, plane):
    mixed, leading = (dslc.compile(text, backend="reference") for text in (MIXED, LEADING))
    for rows in (7, 1):  # uneven, and with empty shards
        tensors = {"x": torch.randn(rows, 6), "w": torch.randn(6)}
        results, sent = compare(mixed, tensors, {"seed": 3}, line, {"x": [Shard(0)]})
        assert [each.placements[0] for each in results] == [Shard(0), Partial(), Replicate()] and sent == 0
        results, sent = compare(mixed, tensors, {"seed": 3}, line, {"x": [Shard(1)]})
        assert [each.placements[0] for each in results] == [Shard(1), Shard(0), Shard(0)] and sent == 0
        compare(mixed, tensors, {"seed": 3}, line, {"x": [Shard(0)], "w": [Shard(0)]})
        for placed in ([Shard(0), Shard(1)], [Shard(0), Shard(0)], [Replicate(), Shard(1)]):
            assert compare(mixed, tensors, {"seed": 3}, plane, {"x": placed})[1] == 0
    tensors = {"x": torch.randn(3, 5, 4), "w": torch.randn(4)}
    for placed in ([Shard(0), Shard(1)], [Shard(1), Shard(2)]):
        compare(leading, tensors, {}, plane, {"x": placed})
    fixed, rows = dslc.compile(MIXED, backend="reference", reproducible=True), torch.randn(70, 4)
    (_, centre, _), _ = compare(fixed, {"x": rows, "w": rows[0]}, {"seed": 3}, line, {"x": [Shard(0)]})
    assert torch.equal(centre.full_tensor(), fixed(rows, rows[0], 3).centre)
    update, x = dslc.compile(UPDATE, backend="reference"), torch.randn(5, 4)
    assert compare(update, {"x": x, "g": x}, {}, line, {"x": [Shard(0)], "g": [Shard(1)]})[1] == 1
    with pytest.raises(dslc.ArgumentError, match="cannot write x as Shard"):
        compare(update, {"x": x, "g": x}, {}, line, {"x": [Shard(1)]})
    with pytest.raises(dslc.ArgumentError, match="g: expected a DTensor"):
        update(distribute_tensor(x, line), x)


def compiled_and_emulated(line):
    tensors = {"x": torch.randn(8, 6), "w": torch.randn(6)}
    kernel = dslc.compile(MIXED, backend="reference")
    compiled = torch.compile(lambda **given: tuple(kernel(**given)), backend="aot_eager", fullgraph=True)
    compare(kernel, tensors, {"seed": 3}, line, {"x": [Shard(0)]}, compiled)
    with torch.no_grad():
        compare(dslc.compile(MIXED, backend="triton"), tensors, {"seed": 3}, line, {"x": [Shard(0)]})


def examples(line):
    for path in CORE:
        for definition in read(path.read_text(), str(path)).kernels.values():
            case = choose_case(definition, 0, 0, {}, 3000)
            program = definition.program(case.constants, case.absent)
            tensors = as_passed(program, make_arguments(program, case.values, seed=0))
            values = {name: value for name, value in {**case.constants, **case.values}.items() if name != "..."}
            kernel, first = dslc.Kernel(definition, backend="reference"), max(tensors, key=lambda n: tensors[n].numel())
            for dim in range(tensors[first].dim()):
                try:
                    compare(kernel, tensors, values, line, {first: [Shard(dim)]})
                except dslc.ArgumentError as error:
                    assert "cannot write" in str(error)


if __name__ == "__main__":
    rank, count, store = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=count)
    torch.manual_seed(0)
    line = init_device_mesh("cpu", (count,))
    own_kernels(line, init_device_mesh("cpu", (count // 2, 2)))
    if count == 2:
        compiled_and_emulated(line)
        examples(line)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    print("checked", flush=True)
    os._exit(0)  # gloo's threads outlive the group, and can abort Python's shutdown
