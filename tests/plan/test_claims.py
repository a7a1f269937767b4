"""Rows that data choose are updated in place, even if some are chosen twice."""

import pytest
import torch
from plan.planning import described, run, whole_numbers

from dslc.plan.schedule import Schedule
from dslc.runtime import synchronize

STEP = """kernel f(inout state: f32[S, R, D], slot: i32[B], k: f32[B, D]) -> (y: f32[B, R]) {
    forall b {
        s = slot[b]
        if s >= 0 {
            forall r {
                state[s, r, j] = 2 * state[s, r, j] + k[b, j] * sum(state[s, r, d] for d)
                y[b, r] = sum(state[s, r, j] * k[b, j] for j)
            }
        }
    }
}"""
CLAIMED = Schedule(choices=(("claim rows of state", True),))


def test_a_large_state_is_not_copied(backend):
    text = described(STEP, {"S": 512, "B": 256, "R": 4096, "D": 128}, backend)
    assert "state_owner" in text and "state_before" not in text


def test_a_row_that_is_chosen_twice_is_updated_once(backend, device):
    old, k = whole_numbers(6, 5, 40, device=device), whole_numbers(7, 40, device=device)
    slot, state = torch.tensor([4, 1, -1, 4, 0, 4, -3], dtype=torch.int32, device=device), old.clone()
    y = run(STEP, backend, state, slot, k, schedule=CLAIMED)
    rows = old[slot.long()]
    updated = 2 * rows + k[:, None] * rows.sum(2, True)
    assert torch.equal(state[[1, 0]], updated[[1, 4]]) and torch.equal(state[[2, 3, 5]], old[[2, 3, 5]])
    assert any(torch.equal(state[4], updated[b]) for b in (0, 3, 5))
    assert torch.equal(y, (state[slot.long()] * k[:, None]).sum(2) * (slot >= 0)[:, None])


def test_a_row_out_of_range_is_a_fault(backend, device):
    state, k = whole_numbers(6, 5, 40, device=device), whole_numbers(7, 40, device=device)
    slot = torch.tensor([4, 1, 6, 4, 0, 4, 2], dtype=torch.int32, device=device)
    with pytest.raises(IndexError, match="state"):
        run(STEP, backend, state, slot, k, schedule=CLAIMED)
        synchronize()
