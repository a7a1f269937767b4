"""Checks and times rows with and without `reproducible=True`, and an embedding's backward pass beside PyTorch's."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import measure
from benchmarks.row import Row, sized
from benchmarks.suite import ROWS
from benchmarks.workloads.base import Arguments, Data, Workload
from dslc.backends import BACKENDS
from dslc.runtime.timing import time_call

_NORMS = ("rmsnorm", "layer_norm", "softmax", "softmax long rows", "cross_entropy", "layer_norm_backward")
_SCANS = ("cumsum_1d", "cumsum_rows", "cumsum_cols", "recurrence")


def _embedding_arguments(data: Data, T: int, D: int, V: int) -> Arguments:
    return data.integers(V, T), data.normal(T, D), V


def _embedding_backward(ids: Tensor, dy: Tensor, rows: int) -> Tensor:
    return torch.ops.aten.embedding_dense_backward(dy, ids, rows, -1, False)


_EMBEDDING = Workload("benchmarks/reproducible.k", "embedding_backward", _embedding_arguments, _embedding_backward)
_ROWS = [
    *(ROWS[name] for name in (*_NORMS, *_SCANS)),
    sized("embedding_backward", _EMBEDDING, T=(16384, 40), D=(4096, 8), V=(128256, 20)),
]


@contextmanager
def _deterministic() -> Iterator[None]:
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _line(row: Row, tiny: bool) -> str:
    """Raises AssertionError for a wrong result."""
    workload, arguments = row.workload, row.arguments("cpu" if tiny else "cuda")
    expected = workload.results(arguments, workload.eager(*arguments, **row.keywords))

    def timed(function: Callable[..., Any]) -> tuple[float, list[Tensor]]:
        call = partial(function, *arguments, **row.keywords)
        workload.check(results := workload.results(arguments, call()), expected)
        return (measure.wall_microseconds if tiny else time_call)(call), results

    usual = [timed(workload.kernel(backend))[0] for backend in BACKENDS]
    times, results = zip(*(timed(workload.kernel(backend, reproducible=True)) for backend in BACKENDS), strict=True)
    same = all(torch.equal(*pair) for other in results[1:] for pair in zip(results[0], other, strict=True))
    with _deterministic():
        peer = f"{timed(workload.eager)[0]:.0f}" if workload is _EMBEDDING else ""
    cells = [f"{time:.0f}" for time in (min(usual), *times)]
    return f"| {row.name} | {' | '.join(cells)} | {min(times) / min(usual):.2f} | {peer} | {'yes' if same else 'no'} |"


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reproducible", description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression that picks rows")
    parser.add_argument("--tiny", action="store_true", help="small sizes on the CPU, to try the benchmark itself")
    options = parser.parse_args(words)
    if not (rows := [row for row in _ROWS if re.search(options.rows, row.name)]):
        parser.error(f"no row matches {options.rows!r}; they are {', '.join(row.name for row in _ROWS)}")
    if not options.tiny and not torch.cuda.is_available():
        parser.error("there is no CUDA device; --tiny works without one")
    columns = ["Usual", *BACKENDS, "Cost", "PyTorch, deterministic", "Equal bits"]
    print(f"| Microseconds | {' | '.join(columns)} |\n|---|" + "--:|" * len(columns))
    for row in rows:
        print(_line(row.tiny() if options.tiny else row, options.tiny), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
