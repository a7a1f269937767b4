"""Tuning on the mock driver, with made-up times."""

import json
from dataclasses import replace

import pytest
import torch

import dslc
from dslc import cache
from dslc.runtime import timing, tuning

DOUBLE = "kernel double(inout x: f32[N]) { x[i] = x[i] * 2 }"


@pytest.fixture
def timed(card, monkeypatch):
    """The backend of each candidate that was timed. The second backend is the faster."""
    backends = []

    def time_call(fn):
        fn()
        backends.append(card.launches[-1].backend)
        return {"first": 20.0, "second": 10.0}[backends[-1]]

    monkeypatch.setattr(timing, "time_call", time_call)
    return backends


def backend_used(card, source=DOUBLE, **options):
    dslc.compile(source, **options)(torch.ones(64))
    return card.launches[-1].backend


def test_tuning_leaves_the_arguments_alone_and_its_winner_is_kept(card, timed, capsys):
    assert backend_used(card) == "first"
    x = torch.ones(64)
    dslc.compile(DOUBLE, tune=True)(x)
    assert x.tolist() == [2] * 64
    assert card.launches[-1].backend == "second"
    output = capsys.readouterr()
    assert "chose second" in output.err
    assert output.out == ""
    count = len(timed)
    assert backend_used(card) == backend_used(card, tune=True) == "second"
    assert backend_used(card, backend="first", tune=True) == "first"
    assert len(timed) == count
    assert backend_used(card, fast_math=True) == "first"


@pytest.mark.parametrize("source", [DOUBLE, DOUBLE.replace("x[i] * 2", "exp(x[i])")])
def test_a_faster_candidate_with_a_wrong_result_is_rejected(card, timed, capsys, source):
    card.after_launch = lambda backend, buffers: buffers[0][:8].add_(0.01 * (backend == "second"))
    assert backend_used(card, source, tune=True) == "first"
    assert "rejected" in capsys.readouterr().err


def test_tuning_waits_for_the_end_of_a_capture(card, timed):
    double = dslc.compile(DOUBLE, tune=True)
    with card.capture():
        double(torch.ones(64))
    assert timed == []
    double(torch.ones(64))
    assert card.launches[-1].backend == "second"


def test_a_fault_in_tuning_is_reported_once_by_the_real_call(card, timed):
    take = dslc.compile("kernel take(x: f32[N], at: i64[M]) -> (y: f32[M]) { y[m] = x[at[m]] }", tune=True)
    assert take(torch.ones(2), torch.tensor([0, 2])).tolist() == [1, 0]
    with pytest.raises(IndexError):
        dslc.synchronize()
    dslc.synchronize()


def test_out_of_time_the_default_plan_runs(card, timed, monkeypatch):
    monkeypatch.setattr(tuning, "_COMPILE_SECONDS", -1.0)
    assert backend_used(card, tune=True) == "first"
    assert timed == []


def test_a_winner_in_the_first_stored_form_is_still_found(card):
    record = b'{"version": 1, "tuning": {"threads": 1, "work": 0, "vector": 0, "swap_loads_ahead": false}, '
    cache.keep(
        "tuning", "108c8d4c0143a10ebf8e8a06626adf5774b133b4a8cb40eae015372813df85f7", record + b'"microseconds": 2.0}'
    )
    cache.keep(
        "tuning", "03e8ae4297b936d8f48a3058d23205db21bed59085d7f7b707c763026771f39c", record + b'"microseconds": 1.0}'
    )
    assert backend_used(card) == "second"


def test_a_winner_in_another_version_is_ignored(card, timed, empty_cache):
    backend_used(card, tune=True)
    for entry in list((empty_cache / "tuning").iterdir()):
        record = json.loads(cache.recall("tuning", entry.name))
        cache.keep("tuning", entry.name, json.dumps(record | {"version": record["version"] + 1}).encode())
    assert backend_used(card) == "first"


def test_untuned_a_scatter_prefers_shared_atomics_and_a_missing_backend_is_passed_over(card, monkeypatch):
    program = dslc.load("examples/histogram.k").definition.program({"BINS": 4})
    card.backends["second"].features = replace(card.backends["second"].features, shared_atomics=True)
    assert dslc.runtime.variants.untuned_backend(program, ["first", "second"]) == "second"

    def missing():
        raise dslc.ToolchainError("pip install first")

    monkeypatch.setattr(card.backends["first"], "toolchain", missing)
    assert backend_used(card) == "second"
    with pytest.raises(dslc.ToolchainError, match="pip install first"):
        backend_used(card, backend="first")
