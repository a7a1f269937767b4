"""What the search asks of the cost model."""

import math
from random import Random

from dslc.plan.cost.cards import LINE, MOST_REGISTERS, WARP, Card, Constants
from dslc.plan.cost.counts import Counts
from dslc.plan.cost.timing import least_microseconds, microseconds, pressure, wanted_registers
from dslc.plan.target import Target

_LONGEST_CODE = 3000  # instructions of a thread, past which compiling takes seconds
_LONGEST_COMPILE = 3  # seconds, which are worth a tenth of a launch's time
_SAFE_PRESSURE_CAPPED = 0.5  # past which a large block may have its multiprocessor to itself
_NARROW_RISK = 0.04  # for each halving of the accesses' width, which a faster memory than the fitted one would feel
_REGISTER_RISK = 1e-4  # of two plans that seem equal, the one with fewer registers is more seldom misjudged
_LOOP_COST = 0.003  # of two plans that seem equal, the one without a loop reads better
_NEAR = 1.025  # a plan this close to the least possible time is not worth more searching
_NEAR_MICROSECONDS = 0.7


def markup(counts: Counts, card: Card, constants: Constants, access_bytes: int) -> float:
    """How much worse than its time a launch is, for a long compile, likely spills and awkward accesses."""
    slow_to_compile = ((counts.code / _LONGEST_CODE) ** 2 + (counts.compiling / _LONGEST_COMPILE) ** 4) / 10
    is_capped = card.registers // counts.threads < MOST_REGISTERS
    safe = _SAFE_PRESSURE_CAPPED if is_capped else constants.safe_pressure
    risk = max(pressure(counts, card, constants) - safe, 0) ** 2
    risk += _REGISTER_RISK * wanted_registers(counts, constants)
    risk += _LOOP_COST * (counts.passes > 0)
    capacity = counts.accesses * counts.threads * counts.blocks * access_bytes
    risk += _NARROW_RISK * math.log2(max(capacity / (counts.cache_read + counts.cache_written + 1), 1))
    risk += _NARROW_RISK * math.log2(1 + counts.unfilled / (counts.written + 1))
    touched = counts.lines * LINE * counts.threads / WARP * counts.blocks
    risk += constants.scattered_risk * math.log2(max(touched / (counts.read + counts.written + 1), 1))
    return 1 + slow_to_compile + risk


class Judge:
    """With `doubt`, it errs by random factors of about e to that power. Tests and fitting meet other plans that way."""

    def __init__(self, target: Target, doubt: float = 0, seed: int = 0) -> None:
        self._card, self._constants, self._access_bytes = target.card, target.constants, target.access_bytes
        self._doubt, self._random = doubt, Random(seed)
        self.effort = 0  # spent so far, in units of about ten microseconds; it is counted so that plans repeat

    def time(self, counts: Counts) -> float:
        return microseconds(counts, self._card, self._constants)

    def score(self, counts: Counts) -> float:
        return self.doubted(self.time(counts) * markup(counts, self._card, self._constants, self._access_bytes))

    def doubted(self, time: float) -> float:
        return time * self._random.lognormvariate(0, self._doubt) if self._doubt else time

    def least(self, read: float, written: float) -> float:
        """About the time of the best launch that moves so many bytes. With doubt, any launch may be the best."""
        return 0 if self._doubt else least_microseconds(read, written, self._card, self._constants)

    def is_near(self, time: float, least: float, share: float = _NEAR) -> bool:
        return time <= least * share + _NEAR_MICROSECONDS
