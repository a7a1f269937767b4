"""What the search asks of the cost model."""

import math
from random import Random

from dslc.plan.cost.cards import MOST_REGISTERS
from dslc.plan.cost.counts import Counts
from dslc.plan.cost.timing import least_microseconds, microseconds, pressure, wanted_registers
from dslc.plan.target import Target

_LONGEST_CODE = 3000  # instructions of a thread, past which compiling takes seconds
_LONGEST_COMPILE = 3  # seconds, which are worth a tenth of a launch's time
_SAFE_PRESSURE = 0.6  # below which hardly any kernel spills, whereas at 1.25 about half do
_SAFE_PRESSURE_AHEAD = 0.45  # where a large block caps the registers, early loads cannot be put off to make room
_NARROW_RISK = 0.04  # for each halving of the accesses' width, which a faster memory than the fitted one would feel
_REGISTER_RISK = 1e-4  # of two plans that seem equal, the one with fewer registers is more seldom misjudged
_LOOP_COST = 0.003  # of two plans that seem equal, the one without a loop reads better
_NEAR = 1.025  # a plan this close to the least possible time is not worth more searching
_NEAR_MICROSECONDS = 0.7


class Judge:
    """With `doubt`, it errs by random factors of about e to that power. Tests and fitting meet other plans that way."""

    def __init__(self, target: Target, doubt: float = 0, seed: int = 0) -> None:
        self._card, self._constants, self._access_bytes = target.card, target.constants, target.access_bytes
        self._doubt, self._random = doubt, Random(seed)
        self.effort = 0  # spent so far, in units of about ten microseconds; it is counted so that plans repeat

    def time(self, counts: Counts) -> float:
        return microseconds(counts, self._card, self._constants)

    def score(self, counts: Counts) -> float:
        """The time, made worse by code that takes long to compile, by the risk of spills, and by narrow accesses."""
        slow_to_compile = ((counts.code / _LONGEST_CODE) ** 2 + (counts.compiling / _LONGEST_COMPILE) ** 4) / 10
        is_capped = self._card.registers // counts.threads < MOST_REGISTERS
        safe = _SAFE_PRESSURE_AHEAD if counts.waits_ahead and is_capped else _SAFE_PRESSURE
        risk = max(pressure(counts, self._card, self._constants) - safe, 0) ** 2
        risk += _REGISTER_RISK * wanted_registers(counts, self._constants)
        risk += _LOOP_COST * (counts.passes > 0)
        capacity = counts.accesses * counts.threads * counts.blocks * self._access_bytes
        risk += _NARROW_RISK * math.log2(max(capacity / (counts.cache_read + counts.cache_written + 1), 1))
        risk += _NARROW_RISK * math.log2(1 + counts.unfilled / (counts.written + 1))
        return self.doubted(self.time(counts) * (1 + slow_to_compile + risk))

    def doubted(self, time: float) -> float:
        return time * self._random.lognormvariate(0, self._doubt) if self._doubt else time

    def least(self, read: float, written: float) -> float:
        """About the time of the best launch that moves so many bytes. With doubt, any launch may be the best."""
        return 0 if self._doubt else least_microseconds(read, written, self._card, self._constants)

    def is_near(self, time: float, least: float, share: float = _NEAR) -> bool:
        return time <= least * share + _NEAR_MICROSECONDS
