"""Shows what bounds each row that misses its goal, from the card's own counters. Needs Nsight Compute's `ncu`."""

import argparse
import csv
import itertools
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from benchmarks import report
from benchmarks.suite import ROWS
from benchmarks.workloads.base import ROOT

Launch = Mapping[str, str]  # a line of the profiler's table

_TIME, _BYTES = "gpu__time_duration.sum", "dram__bytes.sum"
_BUSY = {  # the share of a launch's time for which the busiest part of each unit works
    "Instructions": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "L1": "l1tex__throughput.avg.pct_of_peak_sustained_elapsed",
    "L2": "lts__throughput.avg.pct_of_peak_sustained_elapsed",
}
_OPTIONS = "--csv --page raw --print-units base --profile-from-start off --clock-control none --cache-control none"
_MARKER = "spin_kernel"  # of `torch.cuda._sleep`, which ends each row's launches


def _call_rows(results: report.Results, names: Sequence[str]) -> None:
    """This runs under the profiler."""
    for name in names:
        row, times = ROWS[name], results["rows"][name]["times"]
        backend = min((each for each in results["backends"] if each in times), key=times.__getitem__)
        kernel, arguments = row.workload.kernel(backend, fast_math=row.fast_math), row.arguments("cuda")
        kernel(*arguments, **row.keywords)
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            kernel(*arguments, **row.keywords)
            torch.cuda._sleep(1)
            torch.cuda.synchronize()


def launches_by_row(output: str) -> list[list[Launch]]:
    lines = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    launches = (line for line in lines if line["Kernel Name"])  # the first line has the units
    runs = itertools.groupby(launches, key=lambda launch: _MARKER in launch["Kernel Name"])
    return [list(run) for is_marker, run in runs if not is_marker]


def _busy_microseconds(launch: Launch, bandwidth: float) -> dict[str, float]:
    def figure(metric: str) -> float:
        return float(launch[metric].replace(",", ""))

    busy = {unit: figure(_TIME) / 1e3 * figure(metric) / 100 for unit, metric in _BUSY.items()}
    return {"Memory": figure(_BYTES) / bandwidth * 1e6, **busy}


def cells(results: report.Results, name: str, launches: Sequence[Launch]) -> list[str]:
    busy = [_busy_microseconds(launch, results["bandwidth"]) for launch in launches]
    totals = [sum(each[unit] for each in busy) for unit in busy[0]]
    times = [*report.time_and_goal(results, name), sum(max(each.values()) for each in busy), *totals]
    return [name, str(len(launches)), *map(report.number, times)]


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression that picks among those rows")
    parser.add_argument("--json", type=Path, default=ROOT / "benchmarks/results.json", help="results from this card")
    parser.add_argument("--call", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(words)
    results = json.loads(options.json.read_text())
    names = [name for name in report.missing_their_goals(results) if re.search(options.rows, name)]
    if options.call:
        _call_rows(results, names)
        return 0
    if not (torch.cuda.is_available() and shutil.which("ncu")):
        parser.error("this needs a CUDA device, and `ncu` on the PATH")
    metrics = ",".join([_TIME, _BYTES, *_BUSY.values()])
    calls = [sys.executable, "-m", "benchmarks.limits", "--call", "--json", str(options.json), "--", options.rows]
    done = subprocess.run(["ncu", *_OPTIONS.split(), "--metrics", metrics, *calls], stdout=subprocess.PIPE, text=True)
    if done.returncode or len(rows := launches_by_row(done.stdout)) != len(names):
        raise SystemExit(f"ncu did not profile all rows:\n{done.stdout[-2000:]}")
    lines = (cells(results, name, launches) for name, launches in zip(names, rows, strict=True))
    print(report.table(["Workload", "Launches", "Time", "Goal", "Bound", "Memory", *_BUSY], lines, 1))
    return 0


if __name__ == "__main__":
    sys.exit(main())
