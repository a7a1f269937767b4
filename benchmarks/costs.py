"""What kernels cost besides their run time: a call, a first call, the command line, and long programs."""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

import dslc
from benchmarks.entries import AUTO
from benchmarks.measure import Settings, describe, torch_compiled
from benchmarks.model import Records
from benchmarks.suite import ROWS, rows_of
from benchmarks.workloads import pointwise, windows
from benchmarks.workloads.base import ROOT, Data
from dslc.backends import BACKENDS

Costs = dict[str, dict[str, float | str]]  # by what is measured, then by contender: a figure, or an error

_FIRST_CALLS = {"rope": (pointwise.ROPE, {"T": 16}), "binarize": (windows.BINARIZE, {"H": 256, "W": 256})}
_SLOWEST = 4  # rows whose first call is timed again
_STATEMENTS = (20, 200)
_CACHES = ("DSLC_CACHE_DIR", "TRITON_CACHE_DIR", "TILELANG_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
_IMPORTS = {"triton": "triton", "tilelang": "tilelang", "torch.compile": "torch._inductor.compile_fx"}


def _seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _figure(find: Callable[[], float]) -> float | str:
    try:
        return find()
    except subprocess.CalledProcessError as error:
        return str(error.stderr)[-1000:]
    except Exception as error:
        return describe(error)


def call_overhead(settings: Settings) -> Costs:
    """Wall-clock microseconds of a call whose kernel is too small to matter."""
    arguments = pointwise.ROPE.arguments(Data(settings.device), T=16)
    calls = {backend: partial(pointwise.ROPE.kernel(backend), *arguments) for backend in settings.named}
    calls["eager"] = partial(torch.neg, arguments[0])
    if settings.peers:
        calls["torch.compile"] = partial(torch_compiled(pointwise.ROPE.eager, settings.tiny), *arguments)
    count = 1 if settings.tiny else 1000

    def microseconds(call: Callable[[], Any]) -> float:
        def repeat() -> None:
            for _ in range(count):
                call()

        call()
        return statistics.median(_seconds(repeat) for _ in range(5)) / count * 1e6

    figures = {label: _figure(partial(microseconds, call)) for label, call in calls.items()}
    return {"One call of rope at T=16 (eager: `torch.neg`), µs": figures}


def command_line(settings: Settings) -> Costs:
    def seconds(*words: str) -> float:
        command = [
            sys.executable,
            "-c",
            "import sys, dslc.cli; sys.exit(dslc.cli.main())",
            *words,
            "examples/attention/rope.k",
        ]
        run = partial(subprocess.run, command, cwd=ROOT, check=True, capture_output=True, text=True)
        return statistics.median(_seconds(run) for _ in range(3))

    return {
        "`dslc check rope.k`, s": dict.fromkeys(settings.named, _figure(partial(seconds, "check"))),
        "`dslc rope.k` to source, s": {name: _figure(partial(seconds, "--backend", name)) for name in settings.named},
    }


def first_calls(settings: Settings, jobs: int) -> Costs:
    """Each in a process of its own, with caches that start empty."""
    labels = [*settings.named, *["torch.compile"] * settings.peers]
    tasks = [(program, label) for program in _FIRST_CALLS for label in labels]
    tasks += [(str(count), label) for count in _STATEMENTS for label in settings.named]

    def run(program: str, label: str) -> dict[str, float | str]:
        with tempfile.TemporaryDirectory() as folder:
            child = partial(_in_new_process, _caches_in(folder), program, label, settings.device)
            if program not in _FIRST_CALLS:
                return {f"First call of {program} statements, cold, s": _figure(child)}
            cold = {f"First call of {program}, cold, s": _figure(child)}
            return cold | (
                {f"First call of {program}, warm cache, s": _figure(child)} if label in settings.named else {}
            )

    costs: Costs = {}
    with ThreadPoolExecutor(jobs) as threads:
        for (_, label), figures in zip(tasks, threads.map(lambda task: run(*task), tasks), strict=True):
            for what, figure in figures.items():
                costs.setdefault(what, {})[label] = figure
    return costs


def slowest_first_calls(records: Records, settings: Settings) -> dict[str, float | str]:
    """Those of "auto" on the field's programs that took longest while all rows compiled, now on an idle machine."""
    loaded = {row.name: records.get(row.name, {}).get("first_call", {}).get(AUTO, 0) for row in rows_of("field")}
    names = sorted(filter(loaded.__getitem__, loaded), key=loaded.__getitem__)[-_SLOWEST:]

    def run(name: str) -> float | str:
        with tempfile.TemporaryDirectory() as folder:
            return _figure(partial(_in_new_process, _caches_in(folder), name, AUTO, settings.device))

    with ThreadPoolExecutor(_SLOWEST) as threads:
        return dict(zip(names, threads.map(run, names), strict=True))


def _caches_in(folder: str) -> dict[str, str]:
    return {name: str(Path(folder, name)) for name in _CACHES}


def _in_new_process(variables: dict[str, str], *words: str) -> float:
    command = [sys.executable, "-m", __name__, *words]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True, capture_output=True, text=True)
    return float(done.stdout.split()[-1])


def _chain(statements: int) -> str:
    steps = [f"t{n + 1}[i] = t{n}[i] * {1 + 1 / (n + 2):.4f} - x[i]" for n in range(statements - 2)]
    lines = ["t0[i] = x[i] + 1", *steps, f"y[i] = t{statements - 2}[i]"]
    return "kernel chain(x: f32[N]) -> (y: f32[N]) {\n" + "\n".join(lines) + "\n}\n"


def _first_call(program: str, label: str, device: str) -> float:
    """Seconds from the source text to the result, with the imports done."""
    if label == AUTO:
        for backend in BACKENDS:
            importlib.import_module(backend)
        row = ROWS[program].tiny() if device == "cpu" else ROWS[program]
        given = row.arguments(device)
        return _seconds(lambda: row.workload.kernel(AUTO)(*given, **row.keywords))
    importlib.import_module(_IMPORTS[label])
    data = Data(device)
    if program not in _FIRST_CALLS:
        x = data.normal(4096)
        return _seconds(lambda: dslc.compile(_chain(int(program)), backend=label)(x))
    workload, sizes = _FIRST_CALLS[program]
    arguments = workload.arguments(data, **sizes)
    if label == "torch.compile":
        return _seconds(lambda: torch_compiled(workload.eager, device == "cpu")(*arguments))
    return _seconds(lambda: workload.kernel(label)(*arguments))


if __name__ == "__main__":
    print(_first_call(*sys.argv[1:]))
