"""Finds the constants with which the cost model best predicts the samples, and best orders each row's schedules."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from benchmarks.fit.sampling import Sample
from dslc.plan.cost.cards import Card, Constants, constants_for
from dslc.plan.cost.counts import Counts
from dslc.plan.cost.timing import microseconds, registers, wanted_registers
from dslc.plan.search.judge import markup

# The errors, as logarithms of ratios, that count the same. Larger ones count only in proportion.
_TIME_ERROR = 0.15
_ORDER_ERROR = 0.03  # against the row's other schedules
_REGISTER_ERROR = 0.25
_LOSS_ERROR = 0.02  # of the schedule that would be chosen, against the row's fastest
_LOSS_WEIGHT = 10  # samples, for each row's choice
_TIE = 0.03  # schedules whose scores differ by this share both have a chance
_ROUNDS = 2
_DRIFT = 0.3  # of a constant from its present value, which it keeps if the samples say nothing of it


class _Table:
    """The samples as arrays, which the model takes in place of numbers."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        launches = [launch for sample in samples for launch in sample["launches"]]
        self._launches = [(Counts(**each["counts"]), Card(**s["card"])) for s in samples for each in s["launches"]]
        columns: dict[str, Any] = {
            field.name: np.array([getattr(counts, field.name) for counts, _ in self._launches], float)
            for field in fields(Counts)
        }
        self._counts = Counts(**columns)
        cards = [sample["card"] for sample in samples for _ in sample["launches"]]
        facts: dict[str, Any] = {name: np.array([card[name] for card in cards]) for name in cards[0]}
        self._card = Card(**facts)
        self._registers = np.array([launch["registers"] + launch["spilled_bytes"] / 4 for launch in launches])
        self._spills = np.array([launch["spilled_bytes"] > 0 for launch in launches])
        self._owners = np.repeat(np.arange(len(samples)), [len(sample["launches"]) for sample in samples])
        self.measured = np.array([sample["microseconds"] for sample in samples])
        self.rows = np.unique([f"{sample['row']} {sample['card']}" for sample in samples], return_inverse=True)[1]
        self._shares = self._nearness(self.measured)
        self._weights = self._shares**2  # the order of slow schedules hardly matters
        self._markups = np.ones(len(launches))

    def heed(self, constants: Constants) -> None:
        """A slow schedule does matter if these constants take it for a fast one."""
        self._weights = np.maximum(self._weights, self._nearness(self.predicted(constants)) ** 8)
        self._markups = np.array([markup(*pair, constants, pair[1].access_bytes) for pair in self._launches])

    def _nearness(self, times: Any) -> Any:
        """The least time of each sample's row, over its own."""
        least = np.full(self.rows.max() + 1, np.inf)
        np.minimum.at(least, self.rows, times)
        return least[self.rows] / times

    def predicted(self, constants: Constants) -> Any:
        return np.bincount(self._owners, np.asarray(microseconds(self._counts, self._card, constants)))

    def _losses(self, times: Any) -> Any:
        """What the search's choice loses in each row, if launches take these times. Near ties keep that smooth."""
        chances = self._nearness(np.bincount(self._owners, times * self._markups)) ** (1 / _TIE)
        return np.bincount(self.rows, -chances * np.log(self._shares)) / np.bincount(self.rows, chances)

    def errors(self, constants: Constants) -> Any:
        times = np.asarray(microseconds(self._counts, self._card, constants))
        errors = np.log(np.bincount(self._owners, times) / self.measured)
        weights = self._weights
        typical = np.bincount(self.rows, errors * weights) / np.bincount(self.rows, weights)
        taken = np.where(
            self._spills, wanted_registers(self._counts, constants), registers(self._counts, self._card, constants)
        )
        register_errors = np.log(taken / self._registers) * (self._counts.blocks > self._card.multiprocessors / 4)
        order_errors = (errors - typical[self.rows]) * np.sqrt(weights)
        parts = [errors * weights**0.25 / _TIME_ERROR, order_errors / _ORDER_ERROR, register_errors / _REGISTER_ERROR]
        return np.concatenate([*parts, np.repeat(self._losses(times) / _LOSS_ERROR, _LOSS_WEIGHT)])


def fitted(samples: Sequence[Sample], arch: str, own_layout: bool) -> Constants:
    table, present = _Table(samples), np.array(list(vars(constants_for(arch, own_layout)).values()))

    def constants(drifts: Any) -> Constants:
        return Constants(*(present * np.exp(drifts)).tolist())

    def errors(drifts: Any) -> Any:
        return np.concatenate([table.errors(constants(drifts)), drifts / _DRIFT])

    drifts = np.zeros(len(present))
    for _ in range(_ROUNDS):
        table.heed(constants(drifts))
        drifts = least_squares(errors, drifts, loss="soft_l1", bounds=(-3, 3), max_nfev=25).x
    return constants(drifts)


def quality(samples: Sequence[Sample], constants: Constants) -> str:
    table = _Table(samples)
    predicted, measured = table.predicted(constants), table.measured
    close = np.mean(np.abs(predicted / measured - 1) <= 0.3)
    rows = [table.rows == row for row in range(table.rows.max() + 1)]
    loss = np.exp(np.mean([np.log(measured[row][predicted[row].argmin()] / measured[row].min()) for row in rows]))
    return (
        f"{close:.0%} of {len(samples)} schedules are predicted within 30%, "
        f"and the one that it likes best takes {loss:.3f} times as long as its row's fastest"
    )
