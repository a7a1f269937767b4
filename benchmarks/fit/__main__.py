"""Times many schedules of the benchmark's rows on this card, and fits the cost model's constants to those times.

It rewrites the card's table in dsl/plan/cost/fitted.json.
"""

import argparse
import json
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks import workers
from benchmarks.fit.fitting import Baseline, fitted, quality
from benchmarks.fit.sampling import Sample, sample_rows
from benchmarks.suite import SETS, rows_of
from dslc.backends import BACKENDS
from dslc.cache import write_whole
from dslc.plan.cost.cards import FITTED, kind_of


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    parser.add_argument("samples", type=Path, help="the file of timed schedules, one on each line; new ones are added")
    parser.add_argument("--rows", default="", help="a regular expression that picks rows")
    parser.add_argument("--set", choices=list(SETS), action="append", help="only this set of rows; may be repeated")
    parser.add_argument("--seconds", type=float, default=300, help="for timing; 0 only fits, and needs no GPU")
    parser.add_argument("--seed", type=int, default=0, help="picks other schedules")
    parser.add_argument("--jobs", type=int, default=workers.default_jobs(), help="processes that compile")
    parser.add_argument("--table", type=Path, default=FITTED, help="where the constants go")
    parser.add_argument(
        "--baseline", type=Path, action="append", default=[], help="this card's benchmark results, to stay as fast as"
    )
    return parser


def _baseline(paths: Sequence[Path], backend: str) -> Baseline:
    """Each row's least time."""
    least: dict[str, float] = {}
    for path in paths:
        for name, record in json.loads(path.read_text(encoding="utf-8"))["rows"].items():
            least[name] = min(least.get(name, math.inf), record.get("times", {}).get(backend, math.inf))
    return least


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    for path in options.baseline:
        if not path.is_file():
            parser.error(f"{path} does not exist")
    if options.seconds:
        if not torch.cuda.is_available():
            parser.error("there is no CUDA device; --seconds 0 fits to earlier samples without one")
        names = [row.name for each in options.set or SETS for row in rows_of(each) if re.search(options.rows, row.name)]
        with options.samples.open("a", encoding="utf-8") as file:
            for sample in sample_rows(names, options.seconds, options.seed, options.jobs):
                print(json.dumps(sample), file=file, flush=True)
    elif not options.samples.is_file():
        parser.error(f"{options.samples} does not exist")
    samples: list[Sample] = list(map(json.loads, options.samples.read_text(encoding="utf-8").splitlines()))
    failed = [sample for sample in samples if "error" in sample]
    for sample in failed:
        print(f"{sample['row']} on {sample['backend']}: {sample['error']}", file=sys.stderr)
    table = json.loads(FITTED.read_text(encoding="utf-8"))
    for arch, name in sorted(
        {(sample["card"]["arch"], sample["backend"]) for sample in samples if "error" not in sample}
    ):
        own = [s for s in samples if "error" not in s and (s["card"]["arch"], s["backend"]) == (arch, name)]
        own_layout, baseline = BACKENDS[name].features.own_layout, _baseline(options.baseline, name)
        constants = fitted(own, arch, own_layout, baseline)
        table.setdefault(arch, {})[kind_of(own_layout)] = {
            key: float(f"{value:.4g}") for key, value in vars(constants).items()
        }
        print(f"{name} on {arch}: {quality(own, constants, baseline)}")
    write_whole(options.table, json.dumps(table, indent=2).encode() + b"\n")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
