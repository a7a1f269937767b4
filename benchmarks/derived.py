"""Checks and times derived backward passes, beside the backward kernels that the field set spells out.

A derived pass's time is that of a forward and a backward pass, less that of the forward pass.
"""

import argparse
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import dslc
from benchmarks import measure
from benchmarks.suite import ROWS
from benchmarks.workloads.base import ROOT, Arguments, compare_norms
from benchmarks.workloads.field.training import doubling_scan
from dslc.runtime.timing import time_call

_NORM_ERROR = 0.01  # against PyTorch; results are rounded to bf16


@dataclass(frozen=True)
class _Pair:
    """A forward kernel, and the arguments on which its derivative computes what a spelled-out kernel does."""

    kernel: str
    inputs: Arguments
    learned: tuple[int, ...]
    cotangents: tuple[Tensor, ...]
    spelled: Arguments
    path: str = "benchmarks/derived.k"


def _add_rmsnorm(*spelled: Any) -> _Pair:
    dy, dres, x, w, _ = spelled
    return _Pair("add_rmsnorm", (x, torch.zeros_like(x), w), (0, 2), (dy, dres), spelled)


def _dyt(*spelled: Any) -> _Pair:
    dy, x, alpha, gamma = spelled
    return _Pair("dyt", (x, alpha, gamma, torch.zeros_like(gamma)), (0, 1, 2, 3), (dy,), spelled)


def _mingru(dh: Tensor, k: Tensor, v: Tensor, h: Tensor) -> _Pair:
    z = k.float().sigmoid()
    return _Pair("mingru", (k, v), (0, 1), (dh,), (dh, k, v, doubling_scan(1 - z, z * v).to(h.dtype)))


def _selective_scan(*spelled: Any) -> _Pair:
    return _Pair(
        "selective_scan", spelled[1:], tuple(range(6)), spelled[:1], spelled, "examples/sequences/selective_scan.k"
    )


def _conv(*spelled: Any) -> _Pair:
    return _Pair("conv", spelled[1:], (0, 1, 2), spelled[:1], spelled)


def _embedding(dy: Tensor, ids: Tensor, rows: int) -> _Pair:
    return _Pair("embedding", (dy.new_zeros(rows, dy.shape[1]), ids), (0,), (dy,), (dy, ids, rows))


_PAIRS: dict[str, Callable[..., _Pair]] = {
    "tr_add_rmsnorm_bwd": _add_rmsnorm,
    "tr_dyt_bwd": _dyt,
    "tr_mingru_bwd": _mingru,
    "tr_selective_scan_bwd": _selective_scan,
    "tr_conv_bwd": _conv,
    "tr_embedding_bwd": _embedding,
}


def _line(name: str, tiny: bool) -> str:
    """Raises AssertionError for a wrong result."""
    row = ROWS[name].tiny() if tiny else ROWS[name]
    pair = _PAIRS[name](*row.arguments("cpu" if tiny else "cuda"))
    kernel = dslc.load(ROOT / pair.path, name=pair.kernel)

    def step(backward: bool) -> Any:
        given = [each.detach().requires_grad_(at in pair.learned) for at, each in enumerate(pair.inputs)]
        outputs = kernel(*given)
        return backward and torch.autograd.grad(outputs, [given[at] for at in pair.learned], pair.cotangents)

    spelled = partial(row.workload.kernel("auto"), *pair.spelled)
    results = partial(row.workload.results, pair.spelled)
    expected = [each.float() for each in results(row.workload.eager(*pair.spelled))]
    for gradients in (step(True), results(spelled())):
        compare_norms([each.float() for each in gradients], expected, _NORM_ERROR)
    timed = measure.wall_microseconds if tiny else time_call
    by_hand, derived = timed(spelled), timed(partial(step, True)) - timed(partial(step, False))
    return f"| {name} | {by_hand:.0f} | {derived:.0f} | {derived / by_hand:.2f} |"


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.derived", description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression that picks rows")
    parser.add_argument("--tiny", action="store_true", help="small sizes on the CPU, to try the benchmark itself")
    options = parser.parse_args(words)
    if not (names := [name for name in _PAIRS if re.search(options.rows, name)]):
        parser.error(f"no row matches {options.rows!r}; they are {', '.join(_PAIRS)}")
    if not options.tiny and not torch.cuda.is_available():
        parser.error("there is no CUDA device; --tiny works without one")
    print("| Microseconds | Spelled out | Derived | Ratio |\n|---|--:|--:|--:|")
    for name in names:
        print(_line(name, options.tiny), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
