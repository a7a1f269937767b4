"""Tables and a chart from the results of a run. None of this needs a GPU."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import model
from benchmarks.measure import PEERS
from benchmarks.suite import GROUPS, ROWS, SETS, rows_of
from dslc.cache import write_whole

Results = dict[str, Any]

START, END = "<!-- benchmark:start -->", "<!-- benchmark:end -->"
PEER_MARGIN = 1.05  # each backend may take this many times the faster of eager and torch.compile
_TITLES = {"triton": "dslc Triton", "tilelang": "dslc TileLang", "auto": "dslc auto", "eager": "Eager"}
_CHARTED = ("Core workloads", "Kernels of a model")


def _floor(results: Results, record: Results) -> float:
    return float(record["bytes"] / results["bandwidth"] * 1e6)


def _fastest(record: Results, labels: Iterable[str]) -> float | None:
    return min((record["times"][label] for label in labels if label in record["times"]), default=None)


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def _time(record: Results, label: str) -> str:
    return "failed" if label in record["errors"] else number(record["times"][label]) if label in record["times"] else ""


def table(header: Sequence[str], lines: Iterable[Sequence[str]], texts: int) -> str:
    rule = ["---"] * texts + ["--:"] * (len(header) - texts)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))


def time_and_goal(results: Results, name: str) -> tuple[float, ...]:
    """Of the faster backend, in microseconds. Empty if the row has no goal, or what that refers to was not timed."""
    row, record = ROWS[name], results["rows"][name]
    best = _fastest(record, results["backends"])
    peers = PEERS[:2] if row.goal_of == "PyTorch" else [row.goal_of]
    base = _floor(results, record) if row.goal_of == "floor" else _fastest(record, peers)
    return () if row.goal is None or best is None or base is None else (best, row.goal * base)


def _misses_goal(results: Results, name: str) -> bool:
    times, goal = time_and_goal(results, name), ROWS[name].goal
    return bool(times and goal and round(goal * times[0] / times[1], 2) > round(goal, 2))


def missing_their_goals(results: Results) -> list[str]:
    return [name for name in _measured(results, ROWS) if _misses_goal(results, name)]


def _goal(results: Results, name: str) -> str:
    row = ROWS[name]
    if not time_and_goal(results, name):
        return ""
    goal = f"{row.goal:g}" if row.goal_of == "floor" else f"{row.goal:.2g} of {row.goal_of}"
    return f"{goal}, missed" if _misses_goal(results, name) else goal


def _measured(results: Results, names: Iterable[str]) -> list[str]:
    return [name for name in names if "times" in results["rows"].get(name, {})]


def _line(results: Results, name: str, labels: Sequence[str]) -> list[str]:
    record = results["rows"][name]
    floor, best = _floor(results, record), _fastest(record, results["backends"])
    memory = max((record["memory"].get(backend, 0) for backend in results["backends"]), default=0)
    times = [_time(record, label) for label in labels]
    ratio = f"{best / floor:.2f}" if best else ""
    return [name, record["sizes"], number(floor), *times, ratio, _goal(results, name), number(memory / 2**20)]


def progress(results: Results, name: str) -> str:
    record = results["rows"][name]
    errors = [f"\n    {label}: {error}" for label, error in record["errors"].items()]
    if "times" not in record:
        return name + "".join(errors)
    labels = [label for label in (*PEERS, *results["backends"]) if _time(record, label)]
    *_, ratio, goal, _ = _line(results, name, labels)
    times = "  ".join(f"{label} {_time(record, label)}" for label in labels)
    return f"{name:26} floor {number(_floor(results, record))}  {times}  x{ratio} (goal {goal or '-'}){''.join(errors)}"


def _set_means(results: Results, set_name: str, backend: str) -> list[str]:
    """A sentence on a whole set, if any of it was timed."""
    records = [results["rows"][name] for name in _measured(results, (row.name for row in rows_of(set_name)))]
    timed = [(record, record["times"][backend]) for record in records if backend in record["times"]]
    if not timed:
        return []
    over_floor = statistics.geometric_mean(time / _floor(results, record) for record, time in timed)
    sentence = f"On {len(timed)} {set_name} programs {_TITLES[backend]} takes {over_floor:.2f} times the floor"
    if gains := [peer / time for record, time in timed if (peer := _fastest(record, PEERS[:2]))]:
        sentence += f" and is {statistics.geometric_mean(gains):.2f} times as fast as PyTorch"
    return [f"{sentence}, in the geometric mean."]


def _summary(results: Results) -> str:
    records = {name: results["rows"][name] for name in _measured(results, ROWS)}
    versions = ", ".join(f"{package} {version}" for package, version in results["versions"].items())
    sentences = [f"{results['card']}; {versions}. A copy moves {results['bandwidth'] / 1e12:.2f} TB/s."]
    pairs = [
        (record["times"].get("torch.compile"), _fastest(record, results["backends"]))
        for name, record in records.items()
        if ROWS[name] in GROUPS[_CHARTED[0]]
    ]
    if gains := [peer / best for peer, best in pairs if peer and best]:
        sentences.append(
            f"On {len(gains)} core workloads the faster backend is {statistics.geometric_mean(gains):.2f} times as "
            "fast as torch.compile, in the geometric mean."
        )
    for set_name in [name for name in SETS if name != "examples"]:
        sentences += [line for backend in results["backends"] for line in _set_means(results, set_name, backend)]
    for backend in results["backends"]:
        rivals = {name: _fastest(record, PEERS[:2]) for name, record in records.items()}
        behind = [n for n, time in rivals.items() if time and records[n]["times"].get(backend, 0) > PEER_MARGIN * time]
        if behind:
            sentences.append(f"{_TITLES.get(backend, backend)} is over 5% behind PyTorch on: {', '.join(behind)}.")
    sentences += model.summary(records)
    if lost := [name for name in results["rows"] if name not in records]:
        sentences.append(f"These could not be measured: {', '.join(lost)}.")
    return "\n".join(sentences)


def markdown(results: Results) -> str:
    parts = [_summary(results)]
    for title, rows in GROUPS.items():
        if names := _measured(results, (row.name for row in rows)):
            ran = [label for label in PEERS if any(_time(results["rows"][name], label) for name in names)]
            labels = [*ran, *results["backends"]]
            header = ["Workload", "Sizes", "Floor", *map(_TITLES.get, labels, labels), "Best / floor", "Goal", "MiB"]
            parts += [f"### {title}", table(header, (_line(results, name, labels) for name in names), 2)]
    if costs := results["costs"]:
        labels = [*PEERS[:2], *results["backends"]]
        lines = [[what, *[_cost(figures.get(label)) for label in labels]] for what, figures in costs.items()]
        parts += ["### Other costs", table(["Cost", *map(_TITLES.get, labels, labels)], lines, 1)]
    return "\n\n".join(parts)


def _cost(figure: float | str | None) -> str:
    return "" if figure is None else "failed" if isinstance(figure, str) else number(figure)


def tunings(results: Results) -> str:
    return model.tunings({name: results["rows"][name] for name in _measured(results, ROWS)}, results["backends"])


def write_page(results: Results, page: Path) -> None:
    """Replaces what stands between the markers, and draws the chart beside the page."""
    before, start, rest = page.read_text().partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{page} lacks the lines {START} and {END}")
    picture = ""
    if names := _measured(results, (row.name for title in _CHARTED for row in GROUPS[title] if row.peers)):
        _draw(results, names, chart := page.with_suffix(".png"))
        picture = f"![Each contender's time over the floor]({chart.name})\n\n"
    write_whole(page, f"{before}{start}\n{picture}{markdown(results)}\n{end}{after}".encode())
    page.chmod(0o644)


def _draw(results: Results, names: Sequence[str], path: Path) -> None:
    from matplotlib.figure import Figure

    labels = [*PEERS, *results["backends"]]
    colours = dict(zip(labels, ("#c4c4c4", "#7a7a7a", "#e0a030", "#1f66b5", "#2aa198", "#8a4fb0"), strict=False))
    figure = Figure(figsize=(9, 1.5 + 0.42 * len(names)), layout="constrained")
    axes, height = figure.subplots(), 0.85 / len(labels)
    for offset, label in enumerate(labels):
        records = {place: results["rows"][name] for place, name in enumerate(names)}
        bars = {p: r["times"][label] / _floor(results, r) for p, r in records.items() if label in r["times"]}
        if bars:
            places = [place + (offset - len(labels) / 2 + 0.5) * height for place in bars]
            axes.barh(places, list(bars.values()), height, color=colours.get(label), label=_TITLES.get(label, label))
    axes.axvline(1, color="black", linewidth=1, label="Floor")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0.5, None), ylim=(len(names) - 0.5, -0.5), xlabel="Time over the floor (shorter is better)")
    figure.legend(loc="outside upper center", ncols=len(labels) + 1, title=results["card"], frameon=False)
    figure.savefig(path, dpi=110)
