"""Tuning on the mock driver, with made-up times."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from plan.planning import program_of

import dslc
from dslc import cache
from dslc.plan.classes import classify
from dslc.plan.target import Tuning
from dslc.runtime import timing, tuning

DOUBLE = "kernel double(inout x: f32[N]) { x[i] = x[i] * 2 }"
TOTAL = "kernel total(x: f32[M, N]) -> (y: f32[M]) { y[m] = sum(x[m, n] for n) }"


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


def last_threads(card):
    return card.launches[-1].threads


def rewrite_records(folder, change):
    for entry in list((folder / "tuning").iterdir()):
        record = json.loads(cache.recall("tuning", entry.name))
        change(record)
        cache.keep("tuning", entry.name, json.dumps(record).encode())


def test_the_winning_schedule_is_what_runs_later(card, monkeypatch):
    threads = []

    def time_call(fn):
        fn()
        threads.append(last_threads(card))
        return 10.0 if threads[-1] == threads[0] else 5.0

    monkeypatch.setattr(timing, "time_call", time_call)
    x = torch.arange(8 * 1024.0).view(8, 1024) % 7
    dslc.compile(TOTAL, backend="first", tune=True)(x)
    winner, count = next(each for each in threads if each != threads[0]), len(threads)
    assert torch.equal(dslc.compile(TOTAL, backend="first", tune=True)(x), x.sum(1))
    assert (last_threads(card), len(threads)) == (winner, count)


@pytest.mark.parametrize("tune", [False, True])
def test_winners_of_version_1_open_without_tuning_again(card, timed, empty_cache, tune):
    """dslc 0.1.0 wrote these files. The second backend won, with twice the threads and with half of them."""
    shutil.copytree(Path(__file__).with_name("tuning_version_1"), empty_cache / "tuning")
    for source, shape, factor in ((DOUBLE, (4096,), 2), (TOTAL, (32, 4096), 0.5)):
        dslc.compile(source, backend="second")(torch.ones(shape))
        expected = max(last_threads(card) * factor, 32)
        returned = dslc.compile(source, tune=tune)(x := torch.ones(shape))
        assert (card.launches[-1].backend, last_threads(card)) == ("second", expected)
        assert x.eq(2).all() if source == DOUBLE else returned.eq(4096).all()
    assert timed == []


@pytest.mark.parametrize(("length", "stored_hint"), [(768, 1024), (96, 128)])
def test_winners_are_stored_by_the_classes_of_version_1(length, stored_hint):
    program = program_of("kernel f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] }")
    sizes, views = {"M": 100, "N": length}, [((length, 1), 0)] * 2
    present, stored = (classify(program, sizes, views, 16, stored=each).sizes[1] for each in (False, True))
    assert (present.hint, stored.hint, stored.multiple) == (length, stored_hint, 4)


def test_a_tuning_nudges_the_plan_where_that_is_legal(card):
    definition = dslc.compile(DOUBLE).definition
    threads = []
    for steps in (0, 1, 20):
        dslc.Kernel(definition, tuning=Tuning(threads=steps))(x := torch.ones(4096))
        assert x.eq(2).all()
        threads.append(last_threads(card))
    assert threads[1:] == [2 * threads[0], 1024]


@pytest.mark.parametrize("change", [{"statements": ["gone"]}, {"unknown": 1}, {"tiles": {"i": {"threads": 4096}}}])
def test_a_winner_that_is_no_longer_legal_gives_way_to_the_model(card, timed, empty_cache, change):
    assert backend_used(card, tune=True) == "second"
    rewrite_records(empty_cache, lambda record: record["schedule"]["launch"][0].update(change))
    assert backend_used(card) == "first"
    assert backend_used(card, tune=True) == backend_used(card) == "second"


def test_a_winner_in_another_version_is_ignored(card, timed, empty_cache):
    backend_used(card, tune=True)
    rewrite_records(empty_cache, lambda record: record.update(version=record["version"] + 1))
    assert backend_used(card) == "first"


def test_a_missing_backend_is_passed_over(card, monkeypatch):
    def missing():
        raise dslc.ToolchainError("pip install first")

    monkeypatch.setattr(card.backends["first"], "toolchain", missing)
    assert backend_used(card) == "second"
    with pytest.raises(dslc.ToolchainError, match="pip install first"):
        backend_used(card, backend="first")
