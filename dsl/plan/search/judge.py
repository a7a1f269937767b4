"""What the search asks of the cost model."""

from random import Random

from dslc.plan.cost.counts import Counts
from dslc.plan.cost.risks import markup, risks_of
from dslc.plan.cost.timing import least_microseconds, microseconds
from dslc.plan.target import Target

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
        risks = risks_of(counts, self._access_bytes)
        return self.doubted(self.time(counts) * markup(counts, risks, self._card, self._constants))

    def doubted(self, time: float) -> float:
        return time * self._random.lognormvariate(0, self._doubt) if self._doubt else time

    def least(self, read: float, written: float) -> float:
        """About the time of the best launch that moves so many bytes. With doubt, any launch may be the best."""
        return 0 if self._doubt else least_microseconds(read, written, self._card, self._constants)

    def is_near(self, time: float, least: float, share: float = _NEAR) -> bool:
        return time <= least * share + _NEAR_MICROSECONDS
