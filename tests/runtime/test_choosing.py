"""What "auto" takes, and the schedules that are kept on disk, on the mock driver."""

import json
from dataclasses import replace

import pytest
import torch

import dslc
from dslc import cache
from dslc.plan.schedule import UNPINNED
from dslc.runtime import choosing, variants

TOTAL = "kernel total(x: f32[M, N]) -> (y: f32[M]) { y[m] = sum(x[m, n] for n) }"


@pytest.fixture
def searches(card, monkeypatch):
    """The target of each plan that had to be searched for."""
    targets, plan = [], variants.plan

    def noting(program, arguments, target):
        targets.extend([target] * (target.schedule == UNPINNED))
        return plan(program, arguments, target)

    monkeypatch.setattr(variants, "plan", noting)
    return targets


def total(**options):
    assert dslc.compile(TOTAL, **options)(torch.ones(4, 64)).tolist() == [64] * 4


@pytest.mark.parametrize(
    ("second", "own_layout", "chosen"),
    [(99, True, "second"), (101, True, "first"), (103, False, "second"), (115, False, "first")],
)
def test_auto_takes_the_faster_plan_and_doubts_a_guessed_layout(card, monkeypatch, second, own_layout, chosen):
    backend = card.backends["second"]
    monkeypatch.setattr(backend, "features", replace(backend.features, own_layout=own_layout))
    plan, times = choosing.Chooser.plan, {"first": 100, "second": second}
    monkeypatch.setattr(choosing.Chooser, "plan", lambda self, c: replace(plan(self, c), microseconds=times[c.backend]))
    total()
    assert card.launches[-1].backend == chosen


def test_at_the_memory_bound_the_second_backend_is_not_even_looked_for(card, searches, monkeypatch):
    monkeypatch.setattr(card.backends["second"], "toolchain", lambda: pytest.fail("it was looked for"))
    dslc.compile("kernel negate(x: f32[N]) -> (y: f32[N]) { y[i] = -x[i] }")(torch.ones(64))
    assert len(searches) == 1


def test_a_plan_that_is_slow_to_compile_leaves_no_time_for_a_second_search(searches, monkeypatch):
    monkeypatch.setattr(choosing, "is_at_memory_bound", lambda *_: False)
    total()
    assert len(searches) == 2
    terms = " + ".join(f"x[i] * x[i] * {n}.0" for n in range(2, 300))
    dslc.compile(f"kernel long(x: f32[N]) -> (y: f32[N]) {{ y[i] = {terms} }}")(torch.ones(4))
    assert len(searches) == 3


def test_auto_passes_over_a_toolchain_that_would_refuse_the_plan(card, monkeypatch):
    monkeypatch.setattr(card.backends["first"], "accepts", lambda plan: False)
    dslc.compile("kernel negate(x: f32[N]) -> (y: f32[N]) { y[i] = -x[i] }")(torch.ones(64))
    assert card.launches[-1].backend == "second"


def test_a_search_is_kept_for_the_same_kernel_options_and_planner(card, searches, monkeypatch):
    total(backend="first")
    total(backend="first")
    assert (len(searches), card.backends["first"].compiled) == (1, 1)
    total(backend="first", fast_math=True)
    assert len(searches) == 2
    monkeypatch.setattr(choosing, "_planner_key", lambda: "a later planner")
    total(backend="first")
    assert len(searches) == 3


@pytest.mark.parametrize("content", ["{", "[]", json.dumps({"launch": [{"statements": ["gone"]}]})])
def test_a_damaged_or_stale_schedule_is_planned_afresh(searches, empty_cache, content):
    total(backend="first")
    [entry] = (empty_cache / "schedules").iterdir()
    cache.keep("schedules", entry.name, content.encode())
    total(backend="first")
    total(backend="first")
    assert len(searches) == 2


def test_a_schedule_picks_the_backend_and_the_tiles(card):
    total(schedule='[total]\nbackend = "second"\n[[total.launch]]\nstatements = ["y"]\ntiles.m.threads = 512\n')
    assert (card.launches[-1].backend, card.launches[-1].threads) == ("second", 512)
