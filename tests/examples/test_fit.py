"""The command that fits the cost model, on times that a known model made."""

import itertools
import json
import sys
from dataclasses import asdict, replace
from random import Random

import pytest

from benchmarks.fit.__main__ import main
from benchmarks.fit.fitting import quality
from dslc.backends import BACKENDS
from dslc.check import read
from dslc.plan import plan
from dslc.plan.cost.cards import card_for, constants_for
from dslc.plan.cost.timing import microseconds, registers
from dslc.plan.search.spread import spread
from dslc.plan.target import Target
from dslc.runtime.samples import sample_call
from dslc.runtime.variants import Variants

SOURCES = [
    "kernel k(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = 2 * x[m, n] }",
    "kernel k(x: bf16[M, N]) -> (y: f32[M]) { y[m] = sum(exp(x[m, n]) for n) }",
]
CARD = card_for("sm_90")


def samples_by(constants):
    target = Target(CARD, BACKENDS["triton"].features)
    for source, rows in itertools.product(SOURCES, (16, 16384)):
        call = sample_call(Variants(read(source.encode(), "k.k").kernels["k"]), {"M": rows, "N": 4096})
        arguments = call.argument_class(16)
        for schedule in itertools.islice(spread(call.program, arguments, target, Random(0)), 6):
            stages = plan(call.program, arguments, replace(target, schedule=schedule)).stages
            counts = [stage.forecast.counting(call.binding.values).counts for stage in stages]
            yield {
                "row": f"{source} {rows}",
                "backend": "triton",
                "card": asdict(CARD),
                "microseconds": sum(microseconds(each, CARD, constants) for each in counts),
                "launches": [
                    {"counts": asdict(each), "registers": registers(each, CARD, constants), "spilled_bytes": 0}
                    for each in counts
                ],
            }


def fit(samples, tmp_path, monkeypatch, *options):
    (tmp_path / "samples").write_text("\n".join(map(json.dumps, samples)))
    options = [*options, "--seconds", "0", "--table", str(tmp_path / "table")]
    monkeypatch.setattr(sys, "argv", ["fit", str(tmp_path / "samples"), *options])
    assert main() == 0
    return json.loads((tmp_path / "table").read_text())["sm_90"]


def test_a_slower_card_gets_slower_constants(tmp_path, monkeypatch, capsys):
    present = constants_for("sm_90", own_layout=True)
    samples = list(samples_by(replace(present, efficiency=present.efficiency / 2)))
    table = fit(samples, tmp_path, monkeypatch)
    assert table["own_layout"]["efficiency"] == pytest.approx(present.efficiency / 2, rel=0.1)
    assert table["per_thread"] == asdict(constants_for("sm_90", own_layout=False))
    assert "100% of" in capsys.readouterr().out


def test_a_baseline_turns_the_choice_from_a_slower_schedule(tmp_path, monkeypatch, capsys):
    """All but one schedule of a row are 2.5% slower, the model's favourite too."""
    present = constants_for("sm_90", own_layout=True)
    samples = list(samples_by(present))
    row = [sample for sample in samples if sample["row"] == f"{SOURCES[0]} 16384"]
    for sample in row:
        sample["microseconds"] = row[-1]["microseconds"] * (1 if sample is row[-1] else 1.025)
    baseline = {row[0]["row"]: row[-1]["microseconds"]}
    assert "slower than the baseline" in quality(samples, present, baseline)
    results = {"rows": {name: {"times": {"triton": time}} for name, time in baseline.items()}}
    (tmp_path / "results").write_text(json.dumps(results))
    untimed = {key: value for key, value in samples[0].items() if key != "microseconds"} | {"schedule": "another"}
    fit(
        [*samples, untimed, untimed | {"row": "none timed"}],
        tmp_path,
        monkeypatch,
        "--baseline",
        str(tmp_path / "results"),
    )
    assert "baseline" not in capsys.readouterr().out
