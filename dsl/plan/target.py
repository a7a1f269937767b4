"""What the planner knows of the card, of the backend, and of the user's wishes."""

from dataclasses import dataclass, replace

from dslc.errors import ArgumentError


@dataclass(frozen=True)
class Card:
    arch: str
    multiprocessors: int
    registers: int = 65536  # a multiprocessor
    shared_bytes: int = 48 * 1024  # that a block may use without asking
    access_bytes: int = 16  # the widest load or store
    converts_fp8: bool = True


_AMPERE = Card("sm_80", 108, converts_fp8=False)
_HOPPER, _BLACKWELL = Card("sm_90", 132), Card("sm_100", 148, access_bytes=32)
# Other cards are planned for as their nearest relative. On a GPU, its own count of multiprocessors is used.
_CARDS = {"sm_80": _AMPERE, "sm_86": _AMPERE, "sm_89": _HOPPER, "sm_90": _HOPPER} | dict.fromkeys(
    ("sm_100", "sm_103", "sm_110", "sm_120", "sm_121"), _BLACKWELL
)
DEFAULT_ARCH = "sm_100"


def card_for(arch: str) -> Card:
    plain = arch.removesuffix("a")
    if plain not in _CARDS:
        raise ArgumentError(f"arch: expected one of {', '.join(_CARDS)}, got {arch!r}")
    return replace(_CARDS[plain], arch=plain)


@dataclass(frozen=True)
class Features:
    """What a backend can do."""

    shared_atomics: bool = False  # shared Buffers, with Atomic on them
    histogram: bool = False  # the Histogram instruction
    own_layout: bool = False  # it ignores how an Axis is factored
    access_bytes: int = 16  # the widest load or store that it prints
    reserved: frozenset[str] = frozenset()  # names that generated code must not define


@dataclass(frozen=True)
class Tuning:
    """Departures from the default plan, as powers of two: 1 doubles the default and -1 halves it."""

    threads: int = 0  # a block
    work: int = 0  # elements a thread
    vector: int = 0  # consecutive elements a thread
    swap_loads_ahead: bool = False  # loops load ahead where by default they do not, and the reverse


# The short list that tuning tries. The first is the default plan.
TUNINGS = (
    Tuning(),
    Tuning(work=1),
    Tuning(work=-1),
    Tuning(threads=1),
    Tuning(threads=-1),
    Tuning(threads=1, work=-1),
    Tuning(threads=-1, work=1),
    Tuning(vector=-1),
    Tuning(swap_loads_ahead=True),
)


@dataclass(frozen=True)
class Target:
    card: Card
    features: Features
    fast_math: bool = False
    fuse: bool = True  # False gives the general path: a launch a statement, serial loops, temporaries in memory
    tuning: Tuning = TUNINGS[0]

    @property
    def access_bytes(self) -> int:
        return min(self.card.access_bytes, self.features.access_bytes)
