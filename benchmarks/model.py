"""How well the cost model did in a run: its predictions, its choice of backend, and what tuning would add."""

import statistics
from collections.abc import Mapping
from typing import Any

from benchmarks.entries import AUTO
from dslc.backends import BACKENDS

Records = Mapping[str, dict[str, Any]]  # of the rows that were timed
_PREDICTION_MARGIN = 0.3
_CHOICE_MARGIN = 1.05


def summary(records: Records) -> list[str]:
    return [*_predictions(records), *_choices(records), *_slowest_first_call(records)]


def _predictions(records: Records) -> list[str]:
    sentences = []
    for label in (*BACKENDS, AUTO):
        ratios = [
            record["predicted"][label] / record["times"][label]
            for record in records.values()
            if label in record["times"] and label in record.get("predicted", {})
        ]
        close = sum(abs(ratio - 1) <= _PREDICTION_MARGIN for ratio in ratios)
        if ratios:
            sentences.append(
                f"For {label}, the predicted time is within {_PREDICTION_MARGIN:.0%} on {close} of {len(ratios)} rows "
                f"({close / len(ratios):.0%})."
            )
    return sentences


def _choices(records: Records) -> list[str]:
    timed = {name: each["times"] for name, each in records.items() if {AUTO, *BACKENDS} <= each["times"].keys()}
    behind = [name for name, times in timed.items() if times[AUTO] > _CHOICE_MARGIN * min(map(times.get, BACKENDS))]
    sentence = f"auto is within {_CHOICE_MARGIN - 1:.0%} of the better backend on {len(timed) - len(behind)} of "
    sentence += f"{len(timed)} rows{', and not on: ' if behind else ''}{', '.join(behind)}."
    return [sentence] if timed else []


def _slowest_first_call(records: Records) -> list[str]:
    calls = [(s, name, label) for name, each in records.items() for label, s in each.get("first_call", {}).items()]
    if not calls:
        return []
    seconds, name, label = max(calls)
    return [f"While all rows compile, the slowest first call takes {seconds:.1f} s: {name} on {label}."]


def tunings(records: Records, backends: list[str]) -> str:
    """The time of each schedule that tuning would try, the model's choice first, and what the best one gains."""
    lines = ["Microseconds, measured (predicted). The first is the model's choice, and * marks the fastest."]
    means = []
    for backend in backends:
        gaps = []
        for name, record in records.items():
            times, tried = record["times"], BACKENDS if backend == AUTO else [backend]
            labels = [label for label in record["predicted"] if label.partition("/")[0] in tried]
            best = min((times[label] for label in labels if label in times), default=None)
            gaps += [times[backend] / best] if backend in times else []
            if backend != AUTO:
                lines.append(f"{name:26}{backend:9}" + "".join(f"{_cell(record, each, best):>17}" for each in labels))
        means += [f"{backend}: untuned / tuned = {statistics.geometric_mean(gaps):.3f}"] if gaps else []
    return "\n".join([*lines, *means, *summary(records)])


def _cell(record: dict[str, Any], label: str, best: float | None) -> str:
    time = record["times"].get(label)
    return "failed" if time is None else f"{'*' * (time == best)}{time:.1f} ({record['predicted'][label]:.1f})"
