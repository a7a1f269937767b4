"""Checks and times dslc's kernels beside eager PyTorch, torch.compile, Liger and the card's copy bandwidth.

A whole run rewrites benchmarks/results.json, and the tables and the chart of docs/performance.md.
"""

import argparse
import contextlib
import json
import os
import re
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import torch

from benchmarks import costs, measure, report, workers
from benchmarks.entries import AUTO
from benchmarks.row import Row
from benchmarks.suite import ROWS, SETS, rows_of
from benchmarks.workloads.base import ROOT
from dslc.backends import BACKENDS
from dslc.cache import write_whole

_RESULTS = ROOT / "benchmarks" / "results.json"
_PAGE = ROOT / "docs" / "performance.md"
_COSTS = "costs"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help=f"a regular expression; picks rows, and '{_COSTS}'")
    parser.add_argument("--set", choices=list(SETS), action="append", help="only this set of rows; may be repeated")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    parser.add_argument(
        "--backend", choices=[*BACKENDS, AUTO], action="append", help="only this backend; may be repeated"
    )
    parser.add_argument("--no-peers", action="store_true", help="time dslc alone")
    parser.add_argument("--tunings", action="store_true", help="time every plan that tuning would try")
    parser.add_argument("--tiny", action="store_true", help="small sizes in emulation, to try the benchmark itself")
    parser.add_argument("--jobs", type=int, default=workers.default_jobs(), help="processes that compile")
    parser.add_argument("--json", type=Path, help="where the results go, after each row")
    parser.add_argument("--report", action="store_true", help="run nothing: write the page from the results")
    parser.add_argument("--page", type=Path, default=_PAGE, help="the page that holds the tables")
    return parser


def _versions() -> dict[str, str]:
    versions = {}
    for package in ("torch", *BACKENDS, "liger-kernel"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _sizes(row: Row) -> str:
    return ", ".join(f"{name}={value}" for name, value in (row.sizes | row.keywords).items() if type(value) is int)


def _run(names: list[str], settings: measure.Settings, jobs: int, path: Path | None) -> report.Results:
    start = time.perf_counter()
    rows = [name for name in names if name != _COSTS]
    results: report.Results = {"versions": _versions(), "backends": settings.backends, "rows": {}, "costs": {}}

    def note(line: str) -> None:
        print(f"[{time.perf_counter() - start:3.0f} s] {line}", file=sys.stderr, flush=True)
        if path:
            write_whole(path, json.dumps(results, indent=1).encode() + b"\n")

    pool = [workers.Worker() for _ in range(max(min(jobs, len(rows)), 1))]
    homes = workers.warm_up(pool, rows, settings)
    results |= pool[0].call(measure.machine, settings)
    note(f"compiled {len(rows)} rows for {results['card']}; times are in microseconds")
    for name in rows:
        try:
            record = homes[name].call(measure.measure, name, settings)
        except Exception as error:
            record = {"errors": {"row": measure.describe(error)}}
        results["rows"][name] = {"sizes": _sizes(settings.row(name))} | record
        note(report.progress(results, name))
    if _COSTS in names:
        results["costs"] |= pool[0].call(costs.call_overhead, settings) | costs.command_line(settings)
        note("timed calls and the command line")
    for worker in pool:
        worker.close()
    if _COSTS in names:
        results["costs"] |= costs.first_calls(settings, jobs)
        for name, figure in costs.slowest_first_calls(results["rows"], settings).items():
            results["costs"][f"First call of {name}, cold, s"] = {AUTO: figure}
        note("\n    ".join(["timed first calls", *[f"{what}: {each}" for what, each in results["costs"].items()]]))
    return results


def _has_errors(results: report.Results) -> bool:
    """A peer's failure is shown, but is not dslc's."""
    failed = [label for record in results["rows"].values() for label in record["errors"]]
    failed += [label for each in results["costs"].values() for label in each if isinstance(each[label], str)]
    return any(label not in measure.PEERS for label in failed)


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.report:
        report.write_page(json.loads((options.json or _RESULTS).read_text()), options.page)
        return 0
    offered = [row.name for each in options.set for row in rows_of(each)] if options.set else [*ROWS, _COSTS]
    names = [name for name in dict.fromkeys(offered) if re.search(options.rows, name)]
    if not names:
        parser.error(f"no row matches {options.rows!r}; --list names them")
    if options.list:
        print("\n".join(names))
        return 0
    if not options.tiny and not torch.cuda.is_available():
        parser.error("there is no CUDA device; --tiny and --report work without one")
    backends = tuple(dict.fromkeys(options.backend or [*BACKENDS, AUTO]))
    settings = measure.Settings(backends, not options.no_peers, options.tunings, options.tiny)
    whole = not any((options.rows, options.set, options.backend, options.no_peers, options.tunings, options.tiny))
    with tempfile.TemporaryDirectory(prefix="dslc-") as empty:
        os.environ.setdefault("DSLC_CACHE_DIR", empty)  # so that first calls are cold, unless the user names a cache
        results = _run(names, settings, options.jobs, options.json or (_RESULTS if whole else None))
    print(report.tunings(results) if options.tunings else report.markdown(results))
    if whole:
        report.write_page(results, options.page)
    return int(_has_errors(results))


if __name__ == "__main__":
    sys.exit(main())
