"""Finds the constants with which the cost model best predicts the samples, and best orders each row's schedules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from benchmarks.fit.sampling import Sample
from dslc.plan.cost.cards import Card, Constants, constants_for
from dslc.plan.cost.counts import Counts
from dslc.plan.cost.risks import Risks, markup, risks_of
from dslc.plan.cost.timing import microseconds, registers, wanted_registers

Baseline = Mapping[str, float]  # for each row, the microseconds that its choice should keep to

# The errors, as logarithms of ratios, that count the same. Larger ones count only in proportion.
_TIME_ERROR = 0.15
_ORDER_ERROR = 0.03  # against the row's other schedules
_REGISTER_ERROR = 0.25
_LOSS_ERROR = 0.02  # of the schedule that would be chosen, against the row's fastest
_LOSS_WEIGHT = 10  # samples, for each row's choice
_SETBACK = 1.02  # times the baseline, from where a schedule counts as slower; an untimed one does too
_MARGIN = 0.008  # by which the score of such a schedule should lose
_MARGIN_ERROR = 0.003
_UNTIMED_LOSS = 0.05  # by which an untimed schedule is taken to be slower than the timed ones near its score
_NEVER = 1e9  # microseconds
_TIES = (0.05, 0.025, 0.012, 0.006)  # in each round, schedules whose scores differ by this share both have a chance
_DRIFT = 0.1  # of a constant from its present value, which it keeps if the samples say nothing of it
# The last stage, which judges the choices themselves.
_STEPS = 5  # for each sample
_STEP, _MOVED_SHARE = 0.5, 0.06  # the most by which constants tend to drift in a step, and the share that do
_NEAR_TIE = 0.002  # as each of _TIES
_SETBACK_LOSS = 0.1  # that a choice counts as losing besides, if it is untimed; twice that if it is known to be slower
_ERROR_LOSS = 0.3  # for each share by which predictions err
_DISTANCE_COST = 0.001  # for the square of the drift in this stage


def _columns(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: np.array([record[name] for record in records]) for name in records[0]}


class _Table:
    """The samples as arrays, which the model takes in place of numbers."""

    def __init__(self, samples: Sequence[Sample], baseline: Baseline) -> None:
        launches = [launch | {"card": sample["card"]} for sample in samples for launch in sample["launches"]]
        own = [Counts(**launch["counts"]) for launch in launches]
        seen = [Counts(**launch.get("seen", launch["counts"])) for launch in launches]
        self._counts, self._seen = (Counts(**_columns(list(map(vars, each)))) for each in (own, seen))
        self._card = Card(**_columns([launch["card"] for launch in launches]))
        risks = [
            risks_of(counts, launch["card"]["access_bytes"]) for counts, launch in zip(seen, launches, strict=True)
        ]
        self._risks = Risks(**_columns(list(map(vars, risks))))
        spilled = np.array([launch.get("spilled_bytes", 0) for launch in launches])
        self._registers = np.array([launch.get("registers", 1) for launch in launches]) + spilled / 4
        self._spills = spilled > 0
        self._owners = np.repeat(np.arange(len(samples)), [len(sample["launches"]) for sample in samples])
        self.timed = np.array(["microseconds" in sample for sample in samples])
        self.measured = np.array([sample.get("microseconds", _NEVER) for sample in samples])
        self._rows = np.unique([f"{sample['row']} {sample['card']}" for sample in samples], return_inverse=True)[1]
        self.shares = self._nearness(self.measured)
        self.is_slower = self.measured > _SETBACK * np.array([baseline.get(s["row"], np.inf) for s in samples])
        self._weights = self.shares**2  # the order of slow schedules hardly matters
        self._losses = -np.log(self.shares)

    def heed(self, constants: Constants) -> None:
        """A slow schedule does matter if these constants take it for a fast one."""
        self._weights = np.maximum(self._weights, self._nearness(self.predicted(constants)) ** 8) * self.timed
        rivals = self.liking(constants) ** (1 / _TIES[0]) * self.timed
        self._losses[~self.timed] = self._means(self._losses, rivals)[self._rows[~self.timed]] + _UNTIMED_LOSS

    def _nearness(self, times: Any) -> Any:
        """The least time of each sample's row, over its own."""
        return 1 / (self._most(1 / times)[self._rows] * times)

    def _most(self, values: Any) -> Any:
        """Of each row."""
        most = np.zeros(self._rows.max() + 1)
        np.maximum.at(most, self._rows, values)
        return most

    def _means(self, values: Any, weights: Any) -> Any:
        """Of each row."""
        return np.bincount(self._rows, values * weights) / np.bincount(self._rows, weights)

    def predicted(self, constants: Constants) -> Any:
        return np.bincount(self._owners, np.asarray(microseconds(self._counts, self._card, constants)))

    def liking(self, constants: Constants) -> Any:
        """1 for what the search would choose in its row, and less for the others."""
        times = microseconds(self._seen, self._card, constants)
        scores = np.asarray(times * markup(self._seen, self._risks, self._card, constants))
        return self._nearness(np.bincount(self._owners, scores))

    def regret(self, constants: Constants) -> float:
        """What each row's very choice loses, and a part of the predictions' error."""
        chances = self.liking(constants) ** (1 / _NEAR_TIE)
        losses = self._means(self._losses + _SETBACK_LOSS * self.is_slower * (1 + self.timed), chances)
        errors = np.abs(np.log(self.predicted(constants) / self.measured))[self.timed]
        return float(losses.mean() + _ERROR_LOSS * errors.mean())

    def errors(self, constants: Constants, tie: float) -> Any:
        errors, weights = np.log(self.predicted(constants) / self.measured), self._weights
        order_errors = (errors - self._means(errors, weights)[self._rows]) * np.sqrt(weights)
        taken = np.where(
            self._spills, wanted_registers(self._counts, constants), registers(self._counts, self._card, constants)
        )
        matters = self.timed[self._owners] & (self._counts.blocks > self._card.multiprocessors / 4)
        liking = self.liking(constants)
        chances = liking ** (1 / tie)  # near ties keep the choice smooth
        losses = self._means(self._losses, chances) / _LOSS_ERROR
        slower, others = (self._most(liking * which) for which in (self.is_slower, ~self.is_slower))
        setbacks = np.maximum(slower - others + _MARGIN, 0) * (slower > 0) * (others > 0) / _MARGIN_ERROR
        parts = [
            (errors * weights**0.25)[self.timed] / _TIME_ERROR,
            order_errors[self.timed] / _ORDER_ERROR,
            np.log(taken / self._registers)[matters] / _REGISTER_ERROR,
        ]
        return np.concatenate([*parts, np.repeat([*losses, *setbacks], _LOSS_WEIGHT)])


def _informative(samples: Sequence[Sample]) -> list[Sample]:
    """An untimed sample counts if others of its row have a time, and its own schedule has none."""
    timed = [sample for sample in samples if "microseconds" in sample]
    rows = {f"{sample['row']} {sample['card']}" for sample in timed}
    known = {f"{sample['row']} {sample['card']} {sample.get('schedule')}" for sample in timed}
    return timed + [
        sample
        for sample in samples
        if (row := f"{sample['row']} {sample['card']}") in rows and f"{row} {sample.get('schedule')}" not in known
    ]


def fitted(samples: Sequence[Sample], arch: str, own_layout: bool, baseline: Baseline) -> Constants:
    table = _Table(_informative(samples), baseline)
    present = np.array(list(vars(constants_for(arch, own_layout)).values()))

    def constants(drifts: Any) -> Constants:
        return Constants(*(present * np.exp(drifts)).tolist())

    def errors(drifts: Any, tie: float) -> Any:
        return np.concatenate([table.errors(constants(drifts), tie), drifts / _DRIFT])

    drifts = np.zeros(len(present))
    for tie in _TIES:
        table.heed(constants(drifts))
        drifts = least_squares(errors, drifts, loss="soft_l1", bounds=(-3, 3), max_nfev=25, args=(tie,)).x
    return constants(_climbed(drifts, lambda moved: table.regret(constants(moved)), _STEPS * len(samples)))


def _climbed(start: Any, regret: Callable[[Any], float], steps: int) -> Any:
    """Choices change in jumps, which least squares cannot see. This tries random steps, and keeps those that gain."""
    random, best, least = np.random.default_rng(0), start, regret(start)
    for _ in range(steps):
        step = random.normal(0, _STEP * random.random(), len(start)) * (random.random(len(start)) < _MOVED_SHARE)
        if (tried := regret(best + step) + _DISTANCE_COST * np.sum((best + step - start) ** 2)) < least:
            best, least = best + step, tried
    return best


def quality(samples: Sequence[Sample], constants: Constants, baseline: Baseline) -> str:
    samples = [sample for sample in samples if "microseconds" in sample]
    table = _Table(samples, baseline)
    close = np.mean(np.abs(table.predicted(constants) / table.measured - 1) <= 0.3)
    chosen = np.flatnonzero(np.isclose(table.liking(constants), 1, atol=0, rtol=1e-9))
    loss = np.exp(-np.log(table.shares[chosen]).mean())
    slower = dict.fromkeys(samples[at]["row"] for at in chosen if table.is_slower[at])
    return (
        f"{close:.0%} of {len(samples)} schedules are predicted within 30%, "
        f"and the one that it likes best takes {loss:.3f} times as long as its row's fastest"
        + f"; it is slower than the baseline on {', '.join(slower)}"
        * bool(slower)
    )
