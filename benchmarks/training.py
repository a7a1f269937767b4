"""Checks and times a forward and a backward pass of some layers, beside eager PyTorch, torch.compile and Liger.

A whole run rewrites benchmarks/training.json, and prints the table of docs/gradients.md.
"""

import argparse
import contextlib
import importlib.util
import json
import re
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import dslc
from benchmarks import measure, workers
from benchmarks.layers import LAYERS
from benchmarks.workloads.base import Data, compare_norms
from dslc.cache import write_whole
from dslc.runtime.timing import time_call

_KERNELS, _RESULTS = (Path(__file__).with_suffix(suffix) for suffix in (".k", ".json"))
_LABELS = ("eager", "torch.compile", "Liger", "dslc")
_NORM_ERROR = 0.01  # against PyTorch in f32; results are rounded to bf16
_PEER_ERROR = 0.05


@cache
def _contenders(name: str, backend: str, tiny: bool) -> dict[str, Callable[..., Any]]:
    layer = LAYERS[name]
    found = {"dslc": dslc.load(_KERNELS, name=name, backend=backend), "eager": layer.eager}
    found["torch.compile"] = measure.torch_compiled(layer.eager, tiny)
    if layer.liger and not tiny and importlib.util.find_spec("liger_kernel"):
        found["Liger"] = layer.liger
    return found


def _step(name: str, function: Callable[..., Any], tiny: bool, *, wide: bool = False) -> Callable[[], list[Tensor]]:
    """A call that gives the outputs and the gradients. All get the same numbers, and their own copies."""
    layer, data = LAYERS[name], Data("cpu" if tiny else "cuda")
    arguments = layer.arguments(data, *(layer.small if tiny else layer.sizes))
    arguments = tuple(each.float() if wide and each.is_floating_point() else each for each in arguments)
    learned = [at for at, each in enumerate(arguments) if each.is_floating_point() and at not in layer.frozen]
    seeds: list[Tensor] = []

    def step() -> list[Tensor]:
        given = [each.detach().requires_grad_(at in learned) for at, each in enumerate(arguments)]
        result = function(*given)
        outputs = [result] if isinstance(result, Tensor) else list(result)
        if not seeds:
            seeds.extend(data.normal(*each.shape, dtype=torch.bfloat16).to(each.dtype) for each in outputs)
        gradients = torch.autograd.grad(outputs, [given[at] for at in learned], seeds)
        return [each.detach() for each in (*outputs, *gradients)]

    return step


def warm_up(name: str, backend: str, tiny: bool) -> None:
    """Failures show again in `measured`."""
    for function in _contenders(name, backend, tiny).values():
        with contextlib.suppress(Exception):
            _step(name, function, tiny)()


def measured(name: str, backend: str, tiny: bool) -> dict[str, Any]:
    """Each contender's microseconds and peak memory, or its error."""
    expected = _step(name, LAYERS[name].eager, tiny, wide=True)()
    record: dict[str, Any] = {"times": {}, "memory": {}, "errors": {}}
    for label, function in _contenders(name, backend, tiny).items():
        try:
            step = _step(name, function, tiny)
            compare_norms([each.float() for each in step()], expected, _NORM_ERROR if label == "dslc" else _PEER_ERROR)
            record["memory"][label] = measure.with_peak_memory(step, tiny)[1]
            record["times"][label] = measure.wall_microseconds(step) if tiny else time_call(step)
        except Exception as error:
            record["errors"][label] = measure.describe(error)
    return record


def table(rows: dict[str, Any]) -> str:
    def cell(row: dict[str, Any], label: str) -> str:
        if label in row["times"]:
            return f"{row['times'][label]:.0f} ({row['memory'][label] / 1e6:.0f})"
        return "failed" if label in row["errors"] else ""

    lines = [f"| Microseconds (peak MB) | {' | '.join(_LABELS)} |", "|---|" + "--:|" * len(_LABELS)]
    lines += [f"| {name} | {' | '.join(map(partial(cell, row), _LABELS))} |" for name, row in rows.items()]
    times = [row["times"] for row in rows.values() if {"dslc", "torch.compile"} <= row["times"].keys()]
    if times:
        ratio = statistics.geometric_mean(each["torch.compile"] / each["dslc"] for each in times)
        lines += [
            "",
            f"In the geometric mean of {len(times)} rows, dslc is {ratio:.2f} times as fast as torch.compile.",
        ]
    return "\n".join(lines)


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression that picks layers")
    parser.add_argument("--backend", default="auto", help="default: %(default)s")
    parser.add_argument("--tiny", action="store_true", help="small sizes on the CPU, to try the benchmark itself")
    parser.add_argument("--jobs", type=int, default=workers.default_jobs(), help="processes that compile")
    parser.add_argument("--json", type=Path, help="where the results go, after each row")
    options = parser.parse_args(words)
    if not (names := [name for name in LAYERS if re.search(options.rows, name)]):
        parser.error(f"no layer matches {options.rows!r}; they are {', '.join(LAYERS)}")
    if not options.tiny and not torch.cuda.is_available():
        parser.error("there is no CUDA device; --tiny works without one")
    path = options.json or (None if options.rows or options.tiny or options.backend != "auto" else _RESULTS)
    pool = [workers.Worker() for _ in range(max(min(options.jobs, len(names)), 1))]
    homes = {name: pool[at % len(pool)] for at, name in enumerate(names)}
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(lambda name: homes[name].call(warm_up, name, options.backend, options.tiny), names))
    rows: dict[str, Any] = {}
    card = "CPU" if options.tiny else torch.cuda.get_device_name()
    for name in names:
        rows[name] = homes[name].call(measured, name, options.backend, options.tiny)
        for label, error in rows[name]["errors"].items():
            print(f"{name}, {label}: {error}", file=sys.stderr)
        if path:
            write_whole(path, json.dumps({"card": card, "rows": rows}, indent=1).encode() + b"\n")
    for worker in pool:
        worker.close()
    print(table(rows))
    return int(any("dslc" in row["errors"] for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
