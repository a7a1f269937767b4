import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks import derived, limits, measure, model, report, reproducible, suite
from benchmarks.workloads.base import ROOT

TINY = measure.Settings(("triton",), peers=False, tunings=False, tiny=True)


def benchmark(*words):
    command = [sys.executable, "-m", "benchmarks", *map(str, words)]
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def test_the_manual_holds_the_stored_results():
    results = json.loads((ROOT / "benchmarks/results.json").read_text())
    assert report.markdown(results) in (ROOT / "docs/performance.md").read_text()


def test_a_rows_bound_adds_up_the_busiest_part_of_each_launch():
    header = ["Kernel Name", limits._TIME, limits._BYTES, *limits._BUSY.values()]
    table = [header, ["", "ns", "byte", "%", "%", "%"], ["a", "100,000", "60,000,000", 20, 10, 30]]
    table += [["b", "50,000", "5,000,000", 80, 10, 10], ["spin_kernel", 1, 0, 0, 0, 0], ["c", 1, 0, 0, 0, 0]]
    output = "\n".join(["==PROF== Connected", *(",".join(f'"{cell}"' for cell in line) for line in table)])
    first, second = limits.launches_by_row(output)
    results = {"bandwidth": 1e12, "backends": ["triton"], "rows": {"dilate": {"bytes": 5e7, "times": {"triton": 150}}}}
    assert len(second) == 1 and report.missing_their_goals(results) == ["dilate"]
    assert limits.cells(results, "dilate", first) == [
        "dilate",
        "2",
        "150",
        "65.0",
        "100",
        "65.0",
        "60.0",
        "15.0",
        "35.0",
    ]


def test_a_tiny_run_gives_results_and_then_a_page(tmp_path):
    path, page = tmp_path / "results.json", tmp_path / "page.md"
    assert "| rope in place | T=128 |" in benchmark("^(rope in place|rmsnorm)$", "--tiny", "--jobs", 1, "--json", path)
    results = json.loads(path.read_text())
    record = results["rows"]["rmsnorm"]
    assert set(record["times"]) == {"eager", "torch.compile", "triton", "tilelang", "auto"}
    assert record["times"]["auto"] == record["times"][record["chosen"]]
    assert set(record["predicted"]) == set(record["first_call"]) == {"triton", "tilelang", "auto"}
    assert results["rows"]["rmsnorm"]["bytes"] == 2 * (2 * 128 * 128 + 128)
    pytest.importorskip("matplotlib")
    page.write_text(f"before\n{report.START}\nstale\n{report.END}\nafter\n")
    report.write_page(results, page)
    text = page.read_text()
    assert text.startswith("before") and text.endswith("after\n") and "stale" not in text and "| rmsnorm |" in text
    assert page.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_the_cost_of_reproducible_results_is_tabulated(capsys):
    assert reproducible.main(["embedding", "--tiny"]) == 0
    assert re.search(r"\| embedding_backward (\| [\d.]+ ){5}\| yes \|", capsys.readouterr().out)


def test_derived_passes_give_what_the_spelled_out_ones_do(capsys):
    assert derived.main(["--tiny"]) == 0
    assert len(re.findall(r"\| tr_\w+_bwd \|", capsys.readouterr().out)) == 6


def test_a_wrong_result_is_reported_and_not_timed(monkeypatch):
    row = suite.ROWS["cumsum_rows"]
    monkeypatch.setitem(suite.ROWS, "wrong", replace(row, workload=replace(row.workload, eager=lambda x: x.cumsum(0))))
    record = measure.measure("wrong", TINY)
    assert not record["times"] and "differ" in record["errors"]["triton"]


def test_every_tuning_is_checked_and_timed():
    record = measure.measure("cast f32 to bf16", replace(TINY, tunings=True))
    table = report.tunings({"backends": ["triton"], "bandwidth": 1e9, "rows": {"cast f32 to bf16": record}})
    assert len(record["times"]) == len(record["predicted"]) > 2 and "failed" not in table
    assert f"untuned / tuned = {record['times']['triton'] / min(record['times'].values()):.3f}" in table


def test_the_summary_judges_the_model():
    def record(triton, tilelang, first_call):
        times = {"triton": triton, "tilelang": tilelang, "auto": triton}
        return {"times": times, "predicted": {"auto": 100}, "first_call": {"auto": first_call}}

    assert model.summary({"good": record(104, 100, 1), "bad": record(200, 100, 7)}) == [
        "For auto, the predicted time is within 30% on 1 of 2 rows (50%).",
        "auto is within 5% of the better backend on 1 of 2 rows, and not on: bad.",
        "While all rows compile, the slowest first call takes 7.0 s: bad on auto.",
    ]


@pytest.mark.parametrize("name", [row.name for row in suite.GROUPS["Variations"]])
def test_the_variations_match_pytorch(name):
    assert not measure.measure(name, TINY)["errors"]
