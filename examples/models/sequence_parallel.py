"""One training step of a norm and a gated layer, with the tokens split between processes.

torchrun --nproc-per-node 2 examples/models/sequence_parallel.py
"""

import os
import sys

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import dslc

block = dslc.compile("""
kernel block(x: f32[..., N], w: f32[N], gate: f32[N]) -> (y: f32[..., N]) {
    h[..., n] = x[..., n] * rsqrt(mean(x[..., j] ** 2 for j) + 1e-6) * w[n]
    y[..., n] = x[..., n] + h[..., n] * sigmoid(h[..., n] * gate[n])
}
""")


def main():
    processes = int(os.environ["WORLD_SIZE"])
    mesh = init_device_mesh("cuda" if torch.cuda.device_count() >= processes else "cpu", (processes,))
    torch.manual_seed(0)
    x = distribute_tensor(torch.randn(2, 65, 256), mesh, [Shard(1)])
    w, gate = (distribute_tensor(torch.rand(256), mesh, [Replicate()]).requires_grad_() for _ in range(2))
    y = block(x, w, gate)
    y.square().sum().backward()
    norm = w.grad.full_tensor().norm()
    if mesh.get_rank() == 0:
        print(f"y is {y.placements}, and the gradient of w is {w.grad.placements} with a norm of {norm:.1f}")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
    # The mesh keeps gloo's threads alive, and one that frees a tensor while Python shuts down aborts the process.
    sys.stdout.flush()
    os._exit(0)
