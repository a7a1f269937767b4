"""Where rewrites offer their options, and the search or a pinned schedule picks among them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar, cast

from dslc.plan.cost.cards import Card
from dslc.plan.schedule import Option, ScheduleError

Picked = TypeVar("Picked", bound=Option)


@dataclass(frozen=True)
class Work:
    """Roughly what an option costs. It only says where the search starts, which then judges whole plans."""

    bytes: float = 0  # through memory
    instructions: float = 0

    def in_bytes(self, card: Card) -> float:
        return self.bytes + self.instructions / card.instructions_per_byte


class Choices:
    """The picks of one run through the rewrites. A site that is asked again gets the same answer where it can."""

    def __init__(self, card: Card, wanted: Mapping[str, Option]) -> None:
        self._card = card
        self._wanted = wanted
        self.offered: dict[str, list[Option]] = {}  # the likeliest first
        self.guesses: dict[tuple[str, Option], float] = {}  # each option's Work, in microseconds
        self.taken: dict[str, Option] = {}

    def choose(
        self, site: str, options: Mapping[Picked, Work], legal: Callable[[Option], bool] | None = None
    ) -> Picked:
        """One of `options`, or else a pinned value that is `legal`. Of equal options, the first is tried first."""
        ranked = sorted(options, key=lambda option: options[option].in_bytes(self._card))
        offered = self.offered.setdefault(site, [])
        offered += [option for option in ranked if option not in offered]
        for option, work in options.items():
            guess = work.in_bytes(self._card) / self._card.bandwidth
            self.guesses[site, option] = self.guesses.get((site, option), 0) + guess
        wanted = self._wanted.get(site, self.taken.get(site))
        fits = any(_same(wanted, option) for option in ranked) or (wanted is not None and legal and legal(wanted))
        if fits:
            self.taken[site] = cast(Picked, wanted)
            return cast(Picked, wanted)
        self.taken.setdefault(site, ranked[0])
        return ranked[0]

    def check(self, pinned: Mapping[str, Option]) -> None:
        for site, option in pinned.items():
            if site not in self.taken:
                sites = ", ".join(map(repr, self.taken)) or "none"
                raise ScheduleError(f"schedule: this kernel has no choice {site!r}; its choices are {sites}")
            if not _same(self.taken[site], option):
                options = ", ".join(map(repr, self.offered[site]))
                raise ScheduleError(f"schedule: {option!r} is not legal for {site!r}; try one of {options}")


def _same(a: object, b: object) -> bool:
    """1 is not True here."""
    return type(a) is type(b) and a == b
